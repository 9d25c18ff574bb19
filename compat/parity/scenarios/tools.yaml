# Every tool, with its errors and its limits.

- name: read
  files: {a.txt: "one\ntwo\nthree\nfour\n", crlf.txt: "a\r\nb\r\n"}
  model:
    replies:
      - calls:
          - {name: read, args: {path: a.txt}}
          - {name: read, args: {path: a.txt, offset: 2, limit: 2}}
          - {name: read, args: {path: crlf.txt, offset: "2"}}
      - &done {text: Done.}
  steps: &go [{prompt: go}]
  expect: [completed]

- name: read-errors
  files: {dir/a.txt: "one\n"}
  model:
    replies:
      - calls:
          - {name: read, args: {path: missing.txt}}
          - {name: read, args: {path: dir}}
          - {name: read, args: {path: dir/a.txt, offset: 99}}
      - *done
  steps: *go
  expect: [completed]

- name: read-truncation
  files:
    long.txt: {text: "line\n", repeat: 3000}
    wide.txt: {text: "0123456789 0123456789 0123456789 0123456789 日本語\n", repeat: 1500}
    one-line.txt: {text: x, repeat: 60000}
  model:
    replies:
      - calls:
          - {name: read, args: {path: long.txt}}
          - {name: read, args: {path: long.txt, offset: 2001}}
          - {name: read, args: {path: wide.txt}}
          - {name: read, args: {path: one-line.txt}}
      - *done
  steps: *go
  expect: [completed]

- name: read-an-empty-file
  files: {empty: ""}
  model: {replies: [{calls: [{name: read, args: {path: empty}}]}, *done]}
  steps: *go
  expect: [completed]

- name: read-an-image
  files: {dot.png: {base64: iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg==}}
  model: {replies: [{calls: [{name: read, args: {path: dot.png}}]}, *done]}
  steps: *go
  expect: [completed]

- name: bash
  apis: [chat, messages, responses]
  model:
    replies:
      - calls: [{name: bash, args: {command: "echo made >made.txt; cat made.txt; cat"}}]
      - calls: [{name: bash, args: {command: "true"}}]
      - calls: [{name: bash, args: {command: "printf '\\033[1mbold\\r\\n' >&2"}}]
      - *done
  steps: *go
  expect: [completed]

- name: bash-failure
  model:
    replies:
      - calls: [{name: bash, args: {command: "echo oops; exit 3"}}, {name: bash, args: {command: "false"}}]
      - *done
  steps: *go
  expect: [completed]

- name: bash-timeout
  model: {replies: [{calls: [{name: bash, args: {command: sleep 600, timeout: 0.2}}]}, *done]}
  steps: *go
  expect: [completed]

- name: bash-truncation
  model:
    replies:
      - calls:
          - {name: bash, args: {command: "printf %s \"$(seq 3000)\""}}
          - {name: bash, args: {command: "printf %s \"$(seq -f %060g 1500)\""}}
          - {name: bash, args: {command: seq 3000}}
      - *done
  steps: *go
  expect: [completed]

- name: bash-background-job
  model: {replies: [{calls: [{name: bash, args: {command: "sleep 5 & echo started"}}]}, *done]}
  steps: *go
  expect: [completed]

- name: two-commands
  model:
    replies:
      - calls:
          - {name: bash, args: {command: "touch first; echo first"}}
          - {name: bash, args: {command: "until [ -e first ]; do sleep 0.01; done; echo second"}}
      - *done
  steps: *go
  expect: [completed]

- name: write
  files: {old.txt: old}
  model:
    replies:
      - calls: [{name: write, args: {path: deep/er/new.txt, content: "new\n"}}, {name: write, args: {path: old.txt, content: "é😀"}}]
      - *done
  steps: *go
  expect: [completed]

- name: write-errors
  files: {dir/file: x}
  model:
    replies:
      - calls: [{name: write, args: {path: dir, content: x}}, {name: write, args: {path: dir/file/below, content: x}}]
      - *done
  steps: *go
  expect: [completed]

- name: edit
  files: {a.txt: "a\nb\nc\nd\ne\nf\ng\nh\ni\nj\nk\nl\nm\nn\no\np\nq\nr\ns\nt\nu\nv\nw\nx\ny\nz\n"}
  model:
    replies:
      - calls: [{name: edit, args: {path: a.txt, edits: [{oldText: "t", newText: "T"}, {oldText: "g\n", newText: "G\nGG\n"}]}}]
      - calls: [{name: edit, args: {path: a.txt, oldText: "a", newText: "A"}}]
      - *done
  steps: *go
  expect: [completed]

- name: edit-crlf
  files: {a.txt: "\uFEFFone\r\ntwo\r\nthree\r\n"}
  model: {replies: [{calls: [{name: edit, args: {path: a.txt, edits: [{oldText: "two\nthree", newText: "2\n3"}]}}]}, *done]}
  steps: *go
  expect: [completed]

- name: edit-smart-quotes
  files: {a.txt: "say “hello”\nbye\n"}
  model: {replies: [{calls: [{name: edit, args: {path: a.txt, edits: [{oldText: "say \"hello\"", newText: wave}]}}]}, *done]}
  steps: *go
  expect: [completed]

- name: edit-errors
  files: {a.txt: "a\nb\nb\n"}
  model:
    replies:
      - calls:
          - {name: edit, args: {path: a.txt, edits: [{oldText: b, newText: x}]}}
          - {name: edit, args: {path: a.txt, edits: [{oldText: q, newText: x}]}}
          - {name: edit, args: {path: a.txt, edits: [{oldText: a, newText: a}]}}
          - {name: edit, args: {path: a.txt, edits: [{oldText: "", newText: a}]}}
          - {name: edit, args: {path: a.txt, edits: [{oldText: a, newText: A}, {oldText: q, newText: x}]}}
          - {name: edit, args: {path: a.txt, edits: [{oldText: "a\nb", newText: A}, {oldText: a, newText: x}]}}
          - {name: edit, args: {path: missing.txt, edits: [{oldText: a, newText: b}]}}
      - *done
  steps: *go
  expect: [completed]

- name: grep
  files: {src/a.rs: "one\nNeedle\nthree\n", src/b.txt: "needle (x)\n"}
  model:
    replies:
      - calls:
          - {name: grep, args: {pattern: needle}}
          - {name: grep, args: {pattern: needle, ignoreCase: true, glob: "*.rs", context: 1}}
          - {name: grep, args: {pattern: "(x)", literal: true, path: src/b.txt}}
          - {name: grep, args: {pattern: absent}}
      - *done
  steps: *go
  expect: [completed]

- name: grep-limits
  files: {many.txt: {text: "match\n", repeat: 150}, wide.txt: {text: "wide ", repeat: 200}}
  model: {replies: [{calls: [{name: grep, args: {pattern: match}}, {name: grep, args: {pattern: wide}}]}, *done]}
  steps: *go
  expect: [completed]

- name: search-errors
  model:
    replies:
      - calls:
          - {name: grep, args: {pattern: a, path: missing}}
          - {name: grep, args: {pattern: "("}}
          - {name: find, args: {pattern: "*", path: missing}}
      - *done
  steps: *go
  expect: [completed]

- name: find
  files: {.gitignore: "ignored\n", src/a.rs: "", src/deep/b.txt: "", ignored/c.rs: ""}
  model:
    replies:
      - calls:
          - {name: find, args: {pattern: "*.rs"}}
          - {name: find, args: {pattern: "src/**/*.txt"}}
          - {name: find, args: {pattern: deep}}
          - {name: find, args: {pattern: "*.absent"}}
      - *done
  steps: *go
  expect: [completed]

- name: ls
  files: {Zed: "", apple: "", .hidden: "", dir/inner: ""}
  model:
    replies:
      - calls:
          - {name: ls}
          - {name: ls, args: {limit: 2}}
          - {name: ls, args: {path: missing}}
          - {name: ls, args: {path: apple}}
      - *done
  steps: *go
  expect: [completed]

- name: unknown-tool
  model: {replies: [{calls: [{name: teleport, args: {to: mars}}]}, *done]}
  steps: *go
  expect: [completed]

- name: invalid-arguments
  model: {replies: [{calls: [{name: read, args: {file: a.txt}}]}, *done]}
  steps: *go
  expect: [completed]
