// The few private methods of pi's session that the host relies on. If one is gone, it does not start.

import type { AgentSession } from "@earendil-works/pi-coding-agent";

interface Internals {
  _isRetryableError(): boolean;
  _checkCompaction(): Promise<boolean>;
  _exceedsCompactionThreshold(): boolean;
  _runAutoCompaction(reason: string, willRetry: boolean): Promise<boolean>;
}

const NAMES: (keyof Internals)[] = [
  "_isRetryableError",
  "_checkCompaction",
  "_exceedsCompactionThreshold",
  "_runAutoCompaction",
];

function internalsOf(session: AgentSession): Internals {
  const internals = session as unknown as Internals;
  const missing = NAMES.find((name) => typeof internals[name] !== "function");
  if (missing) throw new Error(`the host cannot work with this release of pi, which lacks ${missing}`);
  return internals;
}

/** From now on the agent decides when to retry and when to compact. */
export function takeOverRecovery(session: AgentSession, willRetry: () => boolean): void {
  const decisions: Partial<Internals> = {
    _isRetryableError: willRetry,
    _checkCompaction: async () => false,
    _exceedsCompactionThreshold: () => false,
  };
  Object.assign(internalsOf(session), decisions);
}

/** In pi's own way, so that extensions have their say. */
export async function compact(session: AgentSession, reason: string): Promise<void> {
  await internalsOf(session)["_runAutoCompaction"](reason, reason === "overflow");
}
