/** A registered symbol, so that a subpath finds the runtime whichever copy of it was loaded. */
export const RUNTIME = Symbol.for('nestjs-ballast.runtime');
