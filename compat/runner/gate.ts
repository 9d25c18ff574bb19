// pi cannot end a run between two model calls. This extension asks pi-runner before each, and so it can.

interface Context {
  ui: { confirm(title: string, message: string): Promise<boolean> };
  abort(): void;
}

interface Pi {
  on(event: "context", handler: (event: unknown, context: Context) => Promise<void>): void;
}

export default function gate(pi: Pi): void {
  pi.on("context", async (_event, context) => {
    if (!(await context.ui.confirm("pi-runner", "Make the next model call?"))) context.abort();
  });
}
