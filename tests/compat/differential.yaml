# Conversations to hold with both real pi and the shim. A command waits for its response, or for
# the event that `until` names; a prompt waits for `agent_end`. A step with no `type` sends nothing.

- name: state
  commands:
    - {type: get_state, id: 7}
    - {type: get_messages, id: a}
    - {type: get_last_assistant_text}
    - {type: get_session_stats}
    - {type: get_available_models}
    - {type: get_commands}
    - {type: get_fork_messages}
    - {type: abort}
    - {type: abort_retry}
    - {type: abort_bash}
    - {type: teleport, id: b}
    - {raw: "ls"}
    - {raw: "[]"}

- name: text-and-thinking
  model: {replies: [{thinking: Let me see, text: Two words}]}
  commands:
    - {type: prompt, message: "Hi\n😀"}
    - {type: get_state}
    - {type: get_messages}
    - {type: get_last_assistant_text}
    - {type: get_session_stats}

- name: anthropic
  project_settings: {defaultThinkingLevel: medium}
  model: {replies: [{thinking: Let me see, text: Looking now, calls: [{name: read, args: {path: a.txt}}]}, {text: Done}]}
  commands:
    - {type: set_model, provider: mocka, modelId: a1}
    - {type: prompt, message: go}
    - {type: get_messages}

- name: tools
  model:
    replies:
      - calls: [{name: bash, args: {command: echo hi}}]
      - calls: [{name: edit, args: {path: a.txt, edits: [{oldText: two, newText: "2"}]}}]
      - calls: [{name: read, args: {path: missing}}]
      - calls: [{name: read, args: {path: a.txt}}]
      - calls: [{name: teleport, args: {}}]
      - calls: [{name: bash, args: {command: exit 3}}]
      - {text: Done}
  commands: [{type: prompt, message: go}, {type: get_session_stats}]

- name: a-long-output
  only_on: 1.11.0
  ignores_updates: true
  model: {replies: [{calls: [{name: bash, args: {command: seq 2100}}]}]}
  commands: [{type: prompt, message: go}]

- name: parallel-tools
  model:
    replies:
      - calls: [{name: bash, args: {command: "sleep 0.5"}}, {name: bash, args: {command: touch second}}]
  commands: [{type: prompt, message: go}]

# The older pi chooses the level for another model by other rules.
- name: models-and-levels
  only_on: 1.11.0
  commands:
    - {type: cycle_thinking_level}
    - {type: set_thinking_level, level: high}
    - {type: set_model, provider: mock, modelId: absent}
    - {type: set_model, provider: mock, modelId: m2}
    - {type: set_thinking_level, level: xhigh}
    - {type: cycle_thinking_level}
    - {type: set_thinking_level, level: low}
    - {type: prompt, message: one}
    - {type: get_session_stats}
    - {type: set_thinking_level, level: nonsense}
    - {type: cycle_model}
    - {type: cycle_model}
    - {type: prompt, message: two}
    - {type: set_auto_compaction, enabled: false}
    - {type: set_auto_retry, enabled: false}
    - {type: get_state}

- name: images-templates-and-skills
  project_settings: {defaultThinkingLevel: medium}
  commands:
    - {type: prompt, message: see, images: [&dot {type: image, mimeType: image/png, data: iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==}]}
    - {type: set_model, provider: mock, modelId: m2}
    - {type: prompt, message: again, images: [*dot]}
    - {type: prompt, message: "/greet 'dear you' all"}
    - {type: prompt, message: "/skill:deploy to staging"}
    - {type: prompt, message: "/unknown x"}

- name: abort-while-streaming
  model: {replies: [{text: Partial, end: hang}]}
  commands:
    - {type: prompt, message: one, until: text_delta}
    - {type: get_state}
    - {type: prompt, message: busy, until: response}
    - {type: abort}
    - {type: get_last_assistant_text}
    - {type: prompt, message: two}

- name: abort-in-a-tool-with-queues
  model: {replies: [&gated {calls: [{name: bash, args: {command: "echo started; until [ -e go ]; do sleep 0.01; done"}}]}]}
  commands:
    - {type: prompt, message: one, until: output}
    - {type: steer, message: first}
    - {type: steer, message: second}
    - {type: follow_up, message: later}
    - {type: abort}
    - {type: get_state}
    - {type: prompt, message: two}

- name: steering-and-follow-ups
  model: {replies: [*gated]}
  commands:
    - {type: prompt, message: one, until: output}
    - {type: follow_up, message: later}
    - {type: steer, message: first}
    - {type: prompt, message: second, streamingBehavior: steer, until: response}
    - {type: prompt, message: last, streamingBehavior: followUp, until: response}
    - {touch: go, until: agent_end}

- name: all-at-once
  model: {replies: [*gated]}
  commands:
    - {type: set_steering_mode, mode: all}
    - {type: set_follow_up_mode, mode: all}
    - {type: prompt, message: one, until: output}
    - {type: steer, message: first}
    - {type: steer, message: second}
    - {type: follow_up, message: third}
    - {type: follow_up, message: fourth}
    - {touch: go, until: agent_end}
    - {type: get_state}

- name: errors-and-retries
  model:
    replies: [{status: 400, error: Bad request, sticks: true}, {status: 500, error: Internal server error}, {text: At last}]
    rules: [{when: doomed, status: 503, error: Service unavailable}]
  commands:
    - {type: prompt, message: refused}
    - {type: prompt, message: two, until: auto_retry_end}
    - {until: agent_end}
    - {type: prompt, message: doomed, until: auto_retry_end, ends_run: true}
    - {type: get_messages}

- name: abort-a-retry
  model: {default: {status: 503, error: Service unavailable}}
  commands:
    - {type: prompt, message: doomed, until: auto_retry_start}
    - {type: abort_retry, ends_run: true}
    - {type: get_state}

- name: bash-commands
  commands:
    - {type: bash, command: "echo hi; exit 3"}
    - {type: bash, command: "true"}
    - {type: bash, command: "printf '\\033[31mred\\033[0m\\r\\n'"}
    - {type: bash, command: "touch started; sleep 600", until: file}
    - {type: abort_bash}
    - {until: response}
    - {type: prompt, message: what happened}
    - {type: get_messages}

- name: sessions
  commands:
    - {type: prompt, message: one}
    - {type: prompt, message: two}
    - {type: set_session_name, name: mine}
    - {type: set_session_name, name: " "}
    - {type: get_state}
    - {type: get_fork_messages}
    - {type: fork, entryId: nowhere}
    - {type: fork, entryId: LAST_ENTRY}
    - {type: prompt, message: other}
    - {type: clone}
    - {type: get_messages}
    - {type: new_session}
    - {type: get_messages}
    - {type: switch_session, sessionPath: FIRST_FILE}
    - {type: prompt, message: three}
    - {type: get_state}
    - {type: export_html, outputPath: page.html}

- name: compaction
  project_settings: {compaction: {keepRecentTokens: 4}}
  model: {summary: {text: The gist}}
  commands:
    - {type: prompt, message: one}
    - {type: prompt, message: two}
    - {type: compact}
    - {type: get_session_stats}
