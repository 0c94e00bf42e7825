/** What Nest's logger was given during the current test, as `level: message`. */
export const logs: string[] = [];

const keep = (level: string) => (message: unknown) => {
  logs.push(`${level}: ${message instanceof Error ? message.message : String(message)}`);
};

export const recordingLogger = { log: keep('log'), warn: keep('warn'), error: keep('error') };

export const logged = (pattern: RegExp) => logs.filter((line) => pattern.test(line));
