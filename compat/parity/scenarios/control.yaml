# Aborts, shutdowns and steering, at each stage of a turn.

- name: demo
  apis: [chat]
  model:
    replies:
      - {text: I will count them., calls: [{name: bash, args: {command: wc -l <notes.txt}}]}
      - {text: There are three lines.}
      - {text: Once upon a time, end: hang}
  files: {notes.txt: "a\nb\nc\n"}
  steps:
    - prompt: How long is notes.txt?
    - {prompt: Tell me a long story., when: text, do: [abort]}
  expect: [completed, cancelled]

- name: abort-while-streaming
  model: {replies: [{text: Partial, end: hang}]}
  steps: [{prompt: one, when: text, do: [abort]}, {prompt: two}]
  expect: [cancelled, completed]

- name: abort-while-thinking
  thinking: low
  model: {replies: [{thinking: Hmm, end: hang}]}
  steps: [{prompt: one, when: thinking, do: [abort]}, {prompt: two}]
  expect: [cancelled, completed]

- name: abort-with-the-prompt
  model: {rules: [{when: never mind, pause_ms: 600000}]}
  steps: [{prompt: never mind, do: [abort]}, {prompt: two}]
  expect: [cancelled, completed]

- name: abort-in-a-tool
  model: {replies: [{calls: [{name: bash, args: {command: "echo started; sleep 600; touch survived"}}]}]}
  steps: [{prompt: one, when: output, do: [abort]}, {prompt: two}]
  expect: [cancelled, completed]

- name: abort-in-the-second-of-two-tools
  model:
    replies:
      - calls:
          - {name: write, args: {path: first, content: written}}
          - {name: bash, args: {command: "until [ -s first ]; do sleep 0.01; done; sleep 0.2; echo started; sleep 600"}}
  steps: [{prompt: one, when: output, do: [abort]}, {prompt: two}]
  expect: [cancelled, completed]

- name: abort-after-a-tool
  model: {replies: [{calls: [{name: ls}]}, {text: Partial, end: hang}]}
  steps: [{prompt: one, when: text, do: [abort]}, {do: [restart]}, {prompt: two}]
  expect: [cancelled, completed]

- name: abort-in-a-retry-wait
  model: {rules: [{when: doomed, status: 503, error: Service unavailable}]}
  steps: [{prompt: doomed, when: retry, do: [abort]}, {prompt: two}]
  expect: [cancelled, completed]

- name: abort-when-idle
  steps: [{do: [abort]}, {prompt: one}, {do: [abort, abort]}, {prompt: two}]
  expect: [completed, completed]

- name: shutdown-in-mid-turn
  model: {replies: [&gated {calls: [{name: bash, args: {command: "echo started; until [ -e go ]; do sleep 0.01; done"}}]}, {text: Finished.}]}
  steps: [{prompt: one, when: output, do: [shutdown, {touch: go}]}]
  expect: [completed]

- name: shutdown-then-abort
  model: {replies: [*gated]}
  steps: [{prompt: one, when: output, do: [shutdown, abort]}]
  expect: [cancelled]

- name: shutdown-when-idle
  steps: [{prompt: one}, {do: [shutdown]}]
  expect: [completed]

- name: steer-during-a-tool
  model: {replies: [*gated]}
  steps: [{prompt: one, when: output, do: [{steer: Turn left.}, {touch: go}]}, {prompt: two}]
  expect: [yielded, completed, completed]

- name: two-steers
  model: {replies: [*gated, {text: Left.}]}
  steps: [{prompt: one, when: output, do: [{steer: Turn left.}, {steer: Then right.}, {touch: go}]}]
  expect: [yielded, completed, completed]
