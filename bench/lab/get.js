import http from 'node:http';

/** Resolves once a 200's body has arrived. Any other status rejects, as with axios or got. */
export function get(url, options) {
  return new Promise((resolve, reject) => {
    const answered = (response) => {
      const { statusCode, headers } = response;
      response.on('error', reject).resume();
      response.on('end', () => {
        if (statusCode === 200) return resolve();
        const error = new Error(`${url} answered ${statusCode}`);
        reject(Object.assign(error, { response: { statusCode, headers } }));
      });
    };
    http.get(url, options, answered).on('error', reject);
  });
}
