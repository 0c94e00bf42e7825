import { RequestMethod, type Type } from '@nestjs/common';
import { HTTP_CODE_METADATA, METHOD_METADATA } from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import { PROBLEMS } from './idempotency.error.js';
import type { IdempotentSettings } from './idempotency.options.js';
import { routeParameters } from '../pipeline/route-parameters.js';

// Spelt out, as @nestjs/swagger is not a dependency.
const PARAMETERS = 'swagger/apiParameters';
const CLASS_HEADERS = 'swagger/apiHeaders';
const RESPONSES = 'swagger/apiResponse';
const PLUGIN_METADATA = '_OPENAPI_METADATA_FACTORY';

type Responses = Record<string | symbol, unknown>;

interface Parameter {
  readonly name?: unknown;
  readonly in?: unknown;
}

/** Another application may describe the same handler, with other settings. */
const ourParameters = new WeakSet<Parameter>();

const isKeyName = (name: unknown): boolean => String(name).toLowerCase() === 'idempotency-key';
const isKeyHeader = (it: Parameter): boolean => it.in === 'header' && isKeyName(it.name);

function parametersOf(target: object, key = PARAMETERS): Parameter[] {
  return (Reflect.getMetadata(key, target) ?? []) as Parameter[];
}

function describeHeader(type: Type, key: string | symbol, handler: object, required = false): void {
  const own = parametersOf(handler).filter((parameter) => !ourParameters.has(parameter));
  if ([...own, ...parametersOf(type), ...parametersOf(type, CLASS_HEADERS)].some(isKeyHeader))
    return;
  const header = {
    // Swagger lists a @Headers() parameter by itself, and merges only what is spelt alike.
    name: routeParameters(type, key, RouteParamtypes.HEADERS).find(isKeyName) ?? 'Idempotency-Key',
    in: 'header',
    required,
    description: 'Unique to the operation. A repeat gets the first response, and has no effect.',
    schema: { type: 'string', minLength: 1, maxLength: 255 },
  };
  ourParameters.add(header);
  Reflect.defineMetadata(PARAMETERS, [...own, header], handler);
}

function errorResponses(type: Type): Responses {
  const byClass = Object(Reflect.getMetadata(RESPONSES, type)) as Responses;
  const responses: Record<number, { description: string }> = {};
  for (const [problem, [status, message]] of Object.entries(PROBLEMS)) {
    if (status in byClass) continue;
    const lines = [responses[status]?.description, `IDEMPOTENCY_${problem}: ${message}.`];
    responses[status] = { description: lines.filter(Boolean).join(' ') };
  }
  return responses;
}

function describeResponses(type: Type, key: string | symbol, handler: object): void {
  const errors = errorResponses(type);
  const own = Reflect.getMetadata(RESPONSES, handler) as Responses | undefined;
  if (own) {
    Reflect.defineMetadata(RESPONSES, { ...errors, ...own }, handler);
    return;
  }

  // Swagger adds the success only to a route that lists no response, so it is listed here. But a
  // listed one would hide the typed one of Swagger's plugin, whose metadata may be loaded later.
  const isPost = Reflect.getMetadata(METHOD_METADATA, handler) === RequestMethod.POST;
  const success = String(Reflect.getMetadata(HTTP_CODE_METADATA, handler) ?? (isPost ? 201 : 200));
  const current = (): Responses => {
    const plugin = Reflect.get(type, PLUGIN_METADATA) as (() => Responses) | undefined;
    const isTyped = 'type' in Object(plugin?.()[key]);
    return isTyped ? errors : { ...errors, [success]: { description: '' } };
  };
  const responses = new Proxy(errors, {
    get: (_, status) => current()[status],
    ownKeys: () => Object.keys(current()),
    getOwnPropertyDescriptor: (_, status) => Object.getOwnPropertyDescriptor(current(), status),
  });
  Reflect.defineMetadata(RESPONSES, responses, handler);
}

/** Adds the header and its errors to what @nestjs/swagger reads. What the user wrote wins. */
export function describeRoute(
  type: Type,
  key: string | symbol,
  handler: object,
  settings: IdempotentSettings,
): void {
  if (!settings.key) describeHeader(type, key, handler, settings.required);
  describeResponses(type, key, handler);
}
