import { RESPONSE_PASSTHROUGH_METADATA, ROUTE_ARGS_METADATA } from '@nestjs/common/constants.js';
import { RouteParamtypes } from '@nestjs/common/enums/route-paramtypes.enum.js';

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
