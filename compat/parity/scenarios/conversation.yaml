# Prompts, replies, thinking, failures and history.

- name: one-turn
  apis: [chat, messages, responses]
  model: {replies: [{text: Hello there.}]}
  steps: [{prompt: Hi}]
  expect: [completed]

- name: several-turns
  steps: [{prompt: one}, {prompt: two}, {prompt: three}]
  expect: [completed, completed, completed]

- name: the-users-instructions
  apis: [chat, messages, responses]
  flags: [--append-system-prompt, "Be brief.\n\nAnd kind."]
  files:
    AGENTS.md: "# Rules\n\nIndent with tabs.\n"
    .agents/skills/tidy/SKILL.md: "---\nname: tidy\ndescription: Tidies <code> & \"prose\"\n---\nDo it.\n"
  thinking: high
  model:
    replies:
      - {thinking: I should look., text: Looking., calls: [{name: read, args: {path: missing}}]}
      - {calls: [{name: bash, args: {command: echo seen}}]}
      - {text: Done.}
  steps:
    - prompt: "Look\n![](data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==)"
    - prompt: again
  expect: [completed, completed]

- name: own-system-prompt
  flags: [--system-prompt, You only count.]
  steps: [{prompt: one}]
  expect: [completed]

- name: awkward-text
  model: {replies: [{text: "line\nbreak 😀 \u2028\u2029 \"quoted\" \\ \t end"}]}
  steps: [{prompt: "first\nsecond\r\n😀 日本語 \u2028 \e[31m"}, {prompt: '{"type":"abort"}'}]
  expect: [completed, completed]

- name: ten-megabyte-prompt
  model: {default: {text: Long.}}
  steps: [{prompt: {text: "ten bytes\n", repeat: 1000000}}, {prompt: again}]
  expect: [completed, completed]

- name: long-reply
  model: {replies: [{text: "word ", repeat: 500}]}
  steps: [{prompt: talk}, {prompt: again}]
  expect: [completed, completed]

- name: image-in-prompt
  apis: [chat, messages]
  steps:
    - prompt: "What is this?\n![](data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==)"
    - do: [restart]
    - prompt: again
  expect: [completed, completed]

- name: thinking
  thinking: medium
  model: {replies: [{thinking: Let me see., text: Four.}]}
  steps: [{prompt: Two and two?}, {prompt: Sure?}]
  expect: [completed, completed]

- name: thinking-with-tools
  thinking: high
  model:
    replies:
      - {thinking: I should look., text: Looking., calls: [{name: bash, args: {command: echo seen}}]}
      - {thinking: Now I know., text: Done.}
  steps: [{prompt: Look}, {do: [restart]}, {prompt: again}]
  expect: [completed, completed]

- name: cost
  model: {usage: {input: 1024, output: 128, cache_read: 512}, replies: [{text: One.}, {text: Two., usage: {input: 777, output: 33, cache_read: 1111}}]}
  steps: [{prompt: one}, {prompt: two}]
  expect: [completed, completed]

- name: output-limit
  model: {replies: [{text: Half a sen, end: length, usage: {input: 100, output: 16384}}]}
  steps: [{prompt: one}, {prompt: two}]
  expect: [exhausted, completed]

- name: provider-error
  model: {replies: [{status: 400, error: Bad request, sticks: true}]}
  steps: [{prompt: one}, {prompt: two}]
  expect: [failed, completed]

- name: bad-key-after-a-tool
  model: {replies: [{calls: [{name: ls}]}, {status: 401, error: Bad key}]}
  steps: [{prompt: one}, {prompt: two}]
  expect: [failed, completed]

- name: retry-succeeds
  model: {replies: [{status: 500, error: Internal server error}, {status: 429, error: Rate limit}, {text: At last.}]}
  steps: [{prompt: one}, {prompt: two}]
  expect: [completed, completed]

- name: retries-run-out
  model: {rules: [{when: doomed, status: 503, error: Service unavailable}]}
  steps: [{prompt: doomed}, {prompt: two}]
  expect: [failed, completed]

- name: retry-after-a-broken-stream
  model: {replies: [{text: Half, end: reset}, {text: Whole.}]}
  steps: [{prompt: one}, {prompt: two}]
  expect: [completed, completed]

- name: resume
  model: {replies: [{calls: [{name: write, args: {path: note, content: kept}}]}, {text: Written.}]}
  steps: [{prompt: one}, {do: [restart]}, {prompt: two}, {do: [restart]}, {prompt: three}]
  expect: [completed, completed, completed]

- name: resume-after-a-failure
  model: {replies: [{status: 400, error: Bad request, sticks: true}]}
  steps: [{prompt: one}, {do: [restart]}, {prompt: two}]
  expect: [failed, completed]

- name: small-window
  window: 16500
  model: {usage: {input: 10, output: 1}}
  steps: [{prompt: one}]
  expect: [completed]

# In both of these, the long results are what no longer fits in the part that is kept.
- name: compaction-near-the-window
  window: 200000
  model:
    summary: {text: The gist.}
    replies:
      - {text: Hello.}
      - &long {calls: [{name: bash, args: {command: seq -f %040g 1100}}, {name: bash, args: {command: seq -f %041g 1100}}]}
      - {text: One.}
      - {text: Two.}
      - {text: Three., usage: {input: 195000, output: 10}}
    default: {text: Later.}
  steps: [{prompt: hi}, {prompt: first}, {prompt: second}, {prompt: third}, {prompt: fourth}, {do: [restart]}, {prompt: fifth}]
  expect: [completed, completed, completed, completed, completed, completed]

- name: compaction-after-an-overflow
  window: 200000
  model:
    summary: {text: The gist.}
    replies: [{text: Hello.}, *long, {text: One.}, {text: Two.}, {status: 400, error: "prompt is too long: 210000 tokens > 200000 maximum"}]
    default: {text: Later.}
  steps: [{prompt: hi}, {prompt: first}, {prompt: second}, {prompt: third}, {prompt: fourth}]
  expect: [completed, completed, completed, completed, completed]
