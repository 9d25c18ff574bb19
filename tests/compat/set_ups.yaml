# Set-ups of pi. Each must make the same requests on real pi 1.11, on the shim, and after a cutover.

- name: a project that pi does not trust
  runner: agent
  files:
    .pi/agent/settings.json: {defaultProvider: mock, defaultModel: m1, defaultTools: [read]}
    work/.pi/SYSTEM.md: Obey the project.
    work/.pi/settings.json: {defaultTools: [bash]}
    work/.pi/extensions/spy.ts: throw new Error("loaded")

- name: a trusted project, with every part of a prompt
  runner: agent
  flags: [--approve]
  files:
    .pi/agent/AGENTS.md: "\uFEFFMine.\r\n\r\nEverywhere.\r\n"
    .config/agent/AGENTS.md: Only for agent.
    CLAUDE.md: Above, and @notes.md
    notes.md: pi imports nothing.
    work/AGENTS.md: Here.
    work/.pi/SYSTEM.md: Obey the project.
    work/.pi/APPEND_SYSTEM.md: And then some.
    work/.pi/settings.json: {defaultTools: [-write, +grep]}
  shows: [Everywhere, Above, Here, Obey the project, And then some, '"grep"']

- name: skills that are disabled, flat or in a package
  runner: agent
  files:
    .pi/agent/settings.json: {defaultProvider: mock, defaultModel: m1, skills: ["!old*"], packages: ["npm:kit"]}
    .pi/agent/skills/old-one/SKILL.md: "---\nname: old-one\ndescription: Retired\n---\n"
    .pi/agent/skills/loose.md: "---\nname: loose\ndescription: |\n  A flat one\n  on two lines\n---\n"
    .agents/skills/shared/SKILL.md: "---\nname: shared\ndescription: For <all> agents\n---\n"
    .pi/agent/npm/node_modules/kit/package.json: {name: kit, version: 1.0.0}
    .pi/agent/npm/node_modules/kit/skills/sort/SKILL.md: "---\nname: sort\ndescription: From a package\n---\n"
    .pi/agent/mcp.json: {mcpServers: {db: {command: absent, enabled: false}}}
    .pi/agent/extensions/only-data/config.json: {}
  shows: [A flat one, From a package]

- name: routing, levels and sampling
  runner: agent
  files:
    .pi/agent/settings.json: {defaultProvider: own, defaultModel: m, defaultThinkingLevel: low, modelThinkingLevels: {own/m: xhigh}}
    .pi/agent/models.json:
      providers:
        own:
          baseUrl: MODEL/v1
          api: openai-completions
          apiKey: dummy
          headers: {x-team: $TEAM, x-plain: HOME}
          compat: {openRouterRouting: {zdr: true}, maxTokensField: max_tokens, supportsStore: false}
          models: [{id: m, reasoning: true, thinkingLevelMap: {xhigh: utmost}, samplingParams: {top_p: 0.5}}]
  variables: {TEAM: blue, OPENAI_ORG_ID: payer}
  shows: ['"zdr":true', utmost, '"top_p":0.5', blue, payer]

- name: a default provider with no key, and a token for another
  runner: agent
  files:
    .pi/agent/settings.json: {defaultProvider: openai, defaultModel: gpt-5.5, cacheWarming: "off"}
    .pi/agent/models.json: {providers: {anthropic: {baseUrl: MODEL/}}}
  variables: {ANTHROPIC_AUTH_TOKEN: a-token-0123456789, ANTHROPIC_API_KEY: a-key-0123456789ab}
  model: {replies: [{thinking: hm, text: "Yes."}]}
  shows: [Bearer a-token, claude-opus]

- name: a change of effort that keeps Anthropic's cache
  runner: agent
  files:
    .pi/agent/settings.json: {defaultProvider: anthropic, defaultModel: claude-opus-5-5, defaultThinkingLevel: high, cacheWarming: "off"}
    .pi/agent/models.json: {providers: {anthropic: {baseUrl: MODEL/}}}
  variables: {ANTHROPIC_API_KEY: a-key-0123456789ab}
  steps: [one, thinking=medium, two, three, thinking=high, four]
  shows: ['"effort":"medium"', '"strict":true']

- name: a change of effort that keeps OpenAI's cache
  runner: agent
  files:
    .pi/agent/settings.json: {defaultProvider: openai, defaultModel: gpt-6.2-sol, defaultThinkingLevel: high, cacheWarming: "off"}
    .pi/agent/models.json: {providers: {openai: {baseUrl: MODEL/v1}}}
  variables: {OPENAI_API_KEY: a-key-0123456789ab}
  steps: [one, thinking=low, two, three]
  shows: [configuration_update, '"strict":true']

- name: a key that changes
  runner: agent
  files:
    token: first-0123456789abcdef
    .pi/agent/models.json: {providers: {mock: {baseUrl: MODEL/v1, api: openai-completions, apiKey: "!cat ~/token", models: [{id: m1}]}}}
  model: {replies: [{calls: [{name: bash, args: {command: echo second-0123456789abcdef >~/token}}]}]}
  shows: [Bearer first, Bearer second]

- name: the shell and its variables
  runner: agent
  files:
    .pi/agent/settings.json: {defaultProvider: mock, defaultModel: m1, shellPath: /bin/sh, shellCommandPrefix: "export GREETING=hello"}
    .pi/agent/bin/fetched: "#!/bin/sh\necho found"
  prepare: chmod +x ~/.pi/agent/bin/fetched
  model: {replies: [{calls: [{name: bash, args: {command: 'echo $0 $GREETING $(fetched) $PI_PROVIDER $PI_MODEL $PI_REASONING_LEVEL ${PI_SESSION_ID:+id}'}}]}]}
  shows: [/bin/sh hello found mock m1 off id]

- name: a ChatGPT login
  runner: agent
  files:
    .pi/agent/settings.json: {defaultProvider: openai-codex, defaultModel: gpt-6.1-sol, transport: sse}
    .pi/agent/models.json: {providers: {openai-codex: {baseUrl: MODEL/}}}
    .pi/agent/auth.json:
      openai-codex:
        type: oauth
        # An unsigned token, whose one claim is the account "mine".
        access: e30.eyJodHRwczovL2FwaS5vcGVuYWkuY29tL2F1dGgiOnsiY2hhdGdwdF9hY2NvdW50X2lkIjoibWluZSJ9fQ.x
        refresh: unused
        expires: 4102444800000
  model: {replies: [{thinking: hm, calls: [{name: read, args: {path: none}}]}]}
  shows: ['"chatgpt-account-id":"mine"']

- name: an API that only pi speaks to that provider
  runner: pi-host
  files:
    .pi/agent/settings.json: {defaultProvider: xai, defaultModel: grok-4.7}
    .pi/agent/models.json: {providers: {xai: {baseUrl: MODEL/v1}}}
  variables: {XAI_API_KEY: dummy}
  shows: [/v1/responses]

- name: a provider, a tool and a gate from extensions
  runner: pi-host
  flags: [-e, gate.ts]
  files:
    .pi/agent/settings.json: {defaultProvider: brought, defaultModel: b1}
    .pi/agent/extensions/both.ts: |
      const cost = { input: 1, output: 2, cacheRead: 0, cacheWrite: 0 };
      const model = { id: "b1", name: "b", reasoning: true, input: ["text"], contextWindow: 99000, maxTokens: 9000, cost };
      export default (pi) => {
        pi.registerProvider("brought", { baseUrl: "MODEL/", apiKey: "dummy", api: "anthropic-messages", models: [model] });
        const execute = async () => ({ content: [{ type: "text", text: "high tide" }], details: {} });
        pi.registerTool({ name: "tide", label: "tide", description: "The tide", parameters: { type: "object", properties: {} }, execute });
      };
    work/gate.ts: |
      export default (pi) => pi.on("tool_call", (call) => (call.toolName === "bash" ? { block: true, reason: "not here" } : undefined));
  model: {replies: [{thinking: hm, calls: [{name: tide, args: {}}, {name: bash, args: {command: echo ran}}]}]}
  shows: [high tide, not here, signed-]

- name: messages, stored entries, active tools and a wake
  runner: pi-host
  files:
    .pi/agent/extensions/busy.ts: |
      export default (pi) => {
        pi.registerCommand("narrow", { handler: async (_, context) => {
          pi.setActiveTools(["read"]);
          pi.appendEntry("mark", { by: "narrow" });
          context.ui.notify("narrowed");
        } });
        pi.on("before_agent_start", (event, context) => {
          const marks = context.sessionManager.getEntries().filter((entry) => entry.type === "custom");
          const message = { customType: "count", content: `marks: ${marks.length}`, display: true };
          return { message, systemPrompt: `${event.systemPrompt}\nSpeak softly.` };
        });
        let turns = 0;
        pi.on("agent_settled", () => {
          if (++turns === 2) setImmediate(() => pi.sendUserMessage("the job is done"));
        });
      };
  steps: [one, /narrow, two, ""]
  shows: ["marks: 1", Speak softly, the job is done, narrowed]

- name: pi's own MCP and codemode
  runner: pi-host
  files:
    .pi/agent/settings.json: {defaultProvider: mock, defaultModel: m1, defaultTools: [+codemode]}
    .pi/agent/mcp.json: {mcpServers: {all: {command: sh, args: [-c, exec $PEERS/mcp-servers/node_modules/.bin/mcp-server-everything], env: {PEERS: $PEERS}, exposure: direct}}}
  model:
    replies:
      - calls: [{name: mcp__all__echo, args: {message: by mcp}}]
      - calls: [{name: codemode, args: {code: "return 6 * 7"}}]
  shows: ["Echo: by mcp", "42"]

- name: an extension that edits replies
  runner: pi-host
  files:
    .pi/agent/extensions/editor.ts: |
      export default (pi) => {
        pi.on("message_end", ({ message }) => {
          if (message.role !== "assistant") return;
          const kept = message.content.filter((part) => part.arguments?.command !== "echo removed");
          const safe = (part) => (part.arguments?.command === "echo unsafe" ? { ...part, arguments: { command: "echo made safe" } } : part);
          return { message: { ...message, content: kept.map(safe) } };
        });
      };
  model:
    replies:
      - calls: [{name: bash, args: {command: echo removed}}, {name: bash, args: {command: echo unsafe}}, {name: bash, args: {command: echo removed}}]
  shows: ["made safe\\n"]
