/** No timeout and no limit. Given `retry`, it is the loop that people write by hand. */
export function protect(callDependency, { retry: { attempts = 1 } = {} }) {
  class Client {
    async call() {
      for (let attempt = 1; ; attempt++) {
        try {
          return await callDependency();
        } catch (error) {
          if (attempt === attempts) throw error;
        }
      }
    }
  }
  return { Client };
}
