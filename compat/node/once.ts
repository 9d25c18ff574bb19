// pi loads an extension again for each session and each reload. What changes pi's classes must happen only once.

export function once<T>(name: string, make: () => T): T {
  const key = Symbol.for(`omni-agent.${name}`);
  const shared = globalThis as Record<symbol, T | undefined>;
  return (shared[key] ??= make());
}
