# A scenario in which each of `changes` makes `agent` act in another way than pi. `EXTRA` is the folder of `files`.

scenario:
  name: sensitive
  apis: [chat]
  thinking: low
  window: 200000
  files:
    AGENTS.md: Indent with tabs.
    .agents/skills/tidy/SKILL.md: "---\nname: tidy\ndescription: Tidies\n---\n"
  model:
    summary: {text: The gist.}
    rules: [{when: doomed, status: 503, error: Service unavailable}]
    replies:
      - calls: [{name: bash, args: {command: "sleep 0.2; touch ~/state/outside; echo $? $0 $MARK ${AGENT_MODELS:+leak}"}}]
      - {text: Slowly., pause_ms: 60, usage: {input: 60000, output: 10}}
      - calls: [{name: bash, args: {command: seq -f %040g 1100}}, {name: bash, args: {command: seq -f %041g 1100}}]
      - {text: Two.}
      - {text: Three., usage: {input: 195000, output: 10}}
    default: {text: Later.}
  steps: [{prompt: one}, {prompt: two}, {prompt: three}, {prompt: four}, {prompt: doomed}]
  expect: [completed, completed, completed, completed, failed]

files:
  models.yaml: "models: [{name: m1, provider: openai-compatible, base_url: 'http://127.0.0.1:1/v1'}]"
  hooks.json: '{"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "exit 2"}]}]}}'
  schema.json: '{"type": "object"}'
  skills/other/SKILL.md: "---\nname: other\ndescription: Another\n---\n"
  mcp.json: '{"mcpServers": {"all": {"command": "PEERS/mcp-servers/node_modules/.bin/mcp-server-everything"}}}'

changes:
  provider: anthropic
  model: m2
  fallback_models: [m2]
  base_url: http://127.0.0.1:1/v1
  models_file: EXTRA/models.yaml
  thinking: high
  context_window: 65000
  max_output: 1
  max_iterations: 1
  max_cost_cents: 0.001
  max_cost_cents_per_day: 0.001
  timeout: 100ms
  tools: read,bash
  bash_timeout: 100ms
  shell: /bin/sh
  command_prefix: MARK=prefix
  command_env: [MARK=variable]
  sandbox: workspace
  ask: bash
  hooks: [EXTRA/hooks.json]
  mcp: [EXTRA/mcp.json]
  schema: EXTRA/schema.json
  keep_env: [AGENT_MODELS]
  system_prompt: You only count.
  append_system_prompt: [Reply in Latin.]
  context_files: false
  skills: [EXTRA/skills]
  find_skills: false
  context_budget: 50000
  keep_recent: 1
  auto_compact: false
  retries: 1
  retry_delay: 10ms
  max_retry_delay: 1ms
  first_content_timeout: 30ms
  stall_timeout: 30ms

# With the reason why no scenario can show it.
invisible:
  writable: It does nothing without the sandbox.
  network: It does nothing without the sandbox.
  connect_timeout: A connection on loopback takes no time.
  snapshots: It does nothing without agentd.
