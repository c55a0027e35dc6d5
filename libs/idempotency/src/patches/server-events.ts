// Touches: `Server.prototype.handleEvent` and `ServerTCP.prototype.dispatchMessage` of @nestjs/microservices.
// Why: `emit()` reaches a @MessagePattern() handler too, and only the server knows that nobody waits for a reply.
// If it does not take: a handler's decorator alone says what is an event, and a refusal stays an error of the call.

type Dispatch = (this: unknown, ...args: unknown[]) => unknown;

export interface ServerClass {
  readonly prototype: object;
}

const events = new WeakSet<object>();

/** Whether Nest has dispatched the message with this context as an event, and so ignores how its handler ends. */
export function isDispatchedAsEvent(context: object): boolean {
  return events.has(context);
}

export function watchEvents(Server: ServerClass, ServerTCP: ServerClass): void {
  const base = Server.prototype as { handleEvent: Dispatch };
  const { handleEvent } = base;
  base.handleEvent = function (pattern, packet, context, ...rest): unknown {
    if (Object(context) === context) events.add(context as object);
    return handleEvent.call(this, pattern, packet, context, ...rest);
  };

  // Over TCP, Nest 12 takes an event to a @MessagePattern() handler by another way.
  const tcp = ServerTCP.prototype as { dispatchMessage?: Dispatch };
  const { dispatchMessage } = tcp;
  if (!dispatchMessage) return;
  tcp.dispatchMessage = function (socket, packet, pattern, context, ...rest): unknown {
    if ((packet as { id?: unknown }).id === undefined) events.add(context as object);
    return dispatchMessage.call(this, socket, packet, pattern, context, ...rest);
  };
}
