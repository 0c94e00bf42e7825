import { Resilience } from 'nestjs-ballast';
import { protect as protectWith } from './ballast.contender.js';

/** It is given no number at all. */
export const protect = (callDependency) => protectWith(callDependency, {}, [Resilience()]);
