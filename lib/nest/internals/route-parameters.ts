import { RESPONSE_PASSTHROUGH_METADATA, ROUTE_ARGS_METADATA } from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';
import type { HandlerInputs } from '../../identity/caller.js';

/** What the route's parameter decorators of one kind were given, such as a header's name. */
export function routeParameters(
  type: object,
  key: string | symbol,
  kind: RouteParamtypes,
): unknown[] {
  const parameters = Object(Reflect.getMetadata(ROUTE_ARGS_METADATA, type, key)) as object;
  return Object.entries(parameters)
    .filter(([id]) => id.startsWith(`${kind}:`))
    .map(([, parameter]) => (parameter as { data?: unknown }).data);
}

/** Whether Nest leaves the response to the handler, and ignores what that returns. */
export function handlerSends(type: object, key: string | symbol): boolean {
  return (
    !Reflect.getMetadata(RESPONSE_PASSTHROUGH_METADATA, type, key) &&
    [RouteParamtypes.RESPONSE, RouteParamtypes.NEXT].some(
      (kind) => routeParameters(type, key, kind).length > 0,
    )
  );
}

interface Parameter {
  readonly index: number;
  readonly data?: unknown;
  readonly factory?: unknown;
}

/** GraphQL numbers its parameters as HTTP does: its context has the number of `@Res()`, and `info` that of `@Next()`. */
export function handlerInputs(
  type: object,
  key: string | symbol,
  isGraphql: boolean,
): HandlerInputs {
  const all = Object.entries(
    Object(Reflect.getMetadata(ROUTE_ARGS_METADATA, type, key)) as Record<string, Parameter>,
  );
  const of = (kind: RouteParamtypes): Parameter[] =>
    all.filter(([id]) => id.startsWith(`${kind}:`)).map(([, parameter]) => parameter);
  const places = (parameters: Parameter[]): number[] => parameters.map(({ index }) => index);
  const isNamed = ({ data }: Parameter): boolean => typeof data === 'string' && data !== 'req';

  const custom = all.map(([, parameter]) => parameter).filter(({ factory }) => factory);
  const context = isGraphql ? of(RouteParamtypes.RESPONSE) : [];
  const headers = of(RouteParamtypes.HEADERS);
  const whole = isGraphql ? context : [...of(RouteParamtypes.REQUEST), ...headers];
  return {
    // A resolver without decorated parameters is given its context as it is.
    wholeRequest: whole.some((it) => !isNamed(it)) || (isGraphql && all.length === 0),
    headers: headers.filter(isNamed).map(({ data }) => String(data).toLowerCase()),
    values: places([...custom, ...context.filter(isNamed)]),
    sessions: places(of(RouteParamtypes.SESSION)),
    addresses: places(of(RouteParamtypes.IP)),
    readsSelection: isGraphql && (all.length === 0 || of(RouteParamtypes.NEXT).length > 0),
  };
}
