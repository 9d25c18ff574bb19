// Drives a stand-in for pi with pi's own RpcClient, and prints what it saw.
// Arguments: the package's index.js, and a script for the client to run with node.

const [library, cliPath] = process.argv.slice(2);
const { RpcClient } = await import(library);
const client = new RpcClient({ cliPath, provider: "mock", model: "m1" });
await client.start();

const events: { type: string }[] = await client.promptAndWait("use a tool");
const answer: string = await client.getLastAssistantText();
await client.prompt("hang");
await client.abort();
const { messageCount, isStreaming } = await client.getState();
await client.stop();

const tools = events.filter((event) => event.type === "tool_execution_end").length;
console.log(JSON.stringify({ answer, tools, messageCount, isStreaming }));
