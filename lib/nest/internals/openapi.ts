import { RequestMethod, type Type } from '@nestjs/common';
import { HTTP_CODE_METADATA, METHOD_METADATA } from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import type { ApiNotes } from '../../contract/method.js';
import { routeParameters } from './route-parameters.js';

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

function parametersOf(target: object, key = PARAMETERS): Parameter[] {
  return (Reflect.getMetadata(key, target) ?? []) as Parameter[];
}

function describeHeader(
  type: Type,
  key: string | symbol,
  handler: object,
  given: NonNullable<ApiNotes['header']>,
): void {
  const isName = (name: unknown): boolean =>
    String(name).toLowerCase() === given.name.toLowerCase();
  const own = parametersOf(handler).filter((parameter) => !ourParameters.has(parameter));
  const all = [...own, ...parametersOf(type), ...parametersOf(type, CLASS_HEADERS)];
  if (all.some((it) => it.in === 'header' && isName(it.name))) return;
  // Swagger lists a @Headers() parameter by itself, and merges only what is spelt alike.
  const name = routeParameters(type, key, RouteParamtypes.HEADERS).find(isName) ?? given.name;
  const header = { ...given, name, in: 'header' };
  ourParameters.add(header);
  Reflect.defineMetadata(PARAMETERS, [...own, header], handler);
}

function describeResponses(
  type: Type,
  key: string | symbol,
  handler: object,
  given: ApiNotes['errors'],
): void {
  const byClass = Object(Reflect.getMetadata(RESPONSES, type)) as Responses;
  const errors: Responses = Object.fromEntries(
    Object.entries(given)
      .filter(([status]) => !(status in byClass))
      .map(([status, description]) => [status, { description }]),
  );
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

/** Adds a header and errors to what @nestjs/swagger reads. What the user wrote wins. */
export function describeRoute(
  type: Type,
  key: string | symbol,
  handler: object,
  { header, errors }: ApiNotes,
): void {
  if (header) describeHeader(type, key, handler, header);
  describeResponses(type, key, handler, errors);
}
