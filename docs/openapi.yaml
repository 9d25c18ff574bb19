openapi: 3.1.0
info:
  title: agentd
  version: 0.1.0
  description: The HTTP front of `agentd daemon`. A request's body is JSON whatever its content type says, except a webhook's.
security: [{token: []}]

paths:
  /agents:
    get:
      summary: Every agent and detached run
      parameters: [{$ref: "#/components/parameters/since"}]
      responses:
        "200":
          description: Their statuses
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/Status"}}}}
        default: &failure {$ref: "#/components/responses/Failure"}
    post:
      summary: Create an agent if it is new, and start it
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [name]
              properties: {name: {type: string}, prompt: {type: string}}
              additionalProperties: {description: Any setting of an agent.md}
      responses: {"201": &status {$ref: "#/components/responses/Status"}, default: *failure}
  /agents/{id}:
    parameters: &id [{$ref: "#/components/parameters/id"}]
    get:
      summary: One agent or run
      parameters: [{$ref: "#/components/parameters/since"}]
      responses: {"200": *status, default: *failure}
    delete:
      summary: Stop and remove an agent. Its trace is kept as a run, unless it is purged
      parameters:
        - {name: now, in: query, schema: {type: boolean}}
        - {name: purge, in: query, schema: {type: boolean}}
      responses:
        "200":
          description: The run that it has become
          content: {application/json: {schema: {type: object, additionalProperties: false, properties: {run_id: {type: [string, "null"]}}}}}
        default: *failure
  /agents/{id}/send:
    parameters: *id
    post:
      summary: Queue a prompt
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [message]
              additionalProperties: false
              properties:
                message: {type: string}
                steer: {type: boolean}
                key: {type: string, description: Nothing new is queued if this was sent before}
                wait: {type: boolean}
                timeout: {type: number, description: Seconds to wait at most}
      responses:
        "200":
          description: The answer, with `wait`
          content:
            application/json:
              schema:
                type: object
                required: ["n", outcome]
                additionalProperties: false
                properties: {"n": {type: integer}, outcome: {type: string}, response: {type: string}, error: {type: string}}
        "202": &queued {$ref: "#/components/responses/Queued"}
        default: *failure
  /agents/{id}/webhook:
    parameters: *id
    post:
      summary: Queue the whole body as a prompt
      security: [{token: []}, {sendToken: []}, {sendTokenInQuery: []}]
      parameters:
        - {name: key, in: query, schema: {type: string}, description: "Or the header Idempotency-Key, Webhook-Id or X-GitHub-Delivery"}
      requestBody: {content: {"*/*": {schema: {}}}}
      responses: {"202": *queued, default: *failure}
  /agents/{id}/cancel:
    parameters: *id
    post:
      summary: Cancel prompt n, or the running one
      requestBody: &which {$ref: "#/components/requestBodies/Which"}
      responses:
        "200":
          description: Its number, if it was still open
          content: {application/json: {schema: {type: object, additionalProperties: false, properties: {cancelled: {type: [integer, "null"]}}}}}
        default: *failure
  /agents/{id}/approve:
    parameters: *id
    post:
      summary: Let the call that waits run
      requestBody: &decision {$ref: "#/components/requestBodies/Decision"}
      responses: {"200": &call {$ref: "#/components/responses/Call"}, default: *failure}
  /agents/{id}/deny:
    parameters: *id
    post:
      summary: Refuse the call that waits
      requestBody: *decision
      responses: {"200": *call, default: *failure}
  /agents/{id}/stop:
    parameters: *id
    post:
      summary: Let the turn finish, then stop
      requestBody: &halt {$ref: "#/components/requestBodies/Halt"}
      responses: {"200": *status, default: *failure}
  /agents/{id}/start:
    parameters: *id
    post:
      summary: Start an agent that exists, in the daemon's environment
      responses: {"200": *status, default: *failure}
  /agents/{id}/restart:
    parameters: *id
    post:
      summary: Stop, then start in the daemon's environment
      requestBody: *halt
      responses: {"200": *status, default: *failure}
  /agents/{id}/queue:
    parameters: *id
    get:
      summary: Every prompt, and what has become of it
      responses:
        "200":
          description: The oldest first
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  additionalProperties: false
                  required: ["n", key, state, sent_at, text]
                  properties:
                    "n": {type: integer}
                    key: {type: [string, "null"]}
                    state: {type: string, description: "queued, running, or an outcome"}
                    sent_at: {type: string, format: date-time}
                    text: {type: string, description: Its first words}
        default: *failure
  /agents/{id}/retry:
    parameters: *id
    post:
      summary: Queue prompt n again
      requestBody:
        content: {application/json: {schema: {type: object, required: ["n"], additionalProperties: false, properties: {"n": {type: integer}}}}}
      responses: {"202": *queued, default: *failure}
  /agents/{id}/diff:
    parameters: *id
    get:
      summary: What prompt n, or the last that changed anything, did to the working folder
      parameters: [{name: "n", in: query, schema: {type: integer}}]
      responses:
        "200":
          description: A unified diff, and the paths that the snapshots could not see
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [of, patch, left_out]
                properties: {of: {type: string}, patch: {type: string}, left_out: &names {type: array, items: {type: string}}}
        default: *failure
  /agents/{id}/undo:
    parameters: *id
    post:
      summary: Take that change back. The status is 409 if a file has changed since
      requestBody: *which
      responses:
        "200":
          description: The files that were put back, and those that a snapshot lacks
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [undone, files, skipped]
                properties: {undone: {type: string}, files: *names, skipped: *names}
        default: *failure
  /agents/{id}/fork:
    parameters: *id
    post:
      summary: Create a stopped agent with this one's history
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [name]
              additionalProperties: false
              properties:
                name: {type: string}
                at: {type: integer, description: The seq of its last event}
                folder: {type: string, description: Where to make it a working folder as of that point}
      responses: {"201": *status, default: *failure}
  /agents/{id}/events:
    parameters: *id
    get:
      summary: The trace, and what is added to it. Each result also has its prompt's `n` and `key`
      parameters:
        - {name: after, in: query, schema: {type: integer}, description: A seq. The header Last-Event-ID outranks it}
        - {name: deltas, in: query, schema: {type: boolean}, description: "Also text and tool output as they stream, and questions that the runner does not record"}
      responses:
        "200":
          description: One Trace.Event in each, with its seq as the id
          content: {text/event-stream: {schema: {type: string}}}
        default: *failure
  /gc:
    post:
      summary: Remove finished runs and old snapshots
      requestBody:
        content:
          application/json:
            schema:
              type: object
              required: [older_than]
              additionalProperties: false
              properties: {older_than: {type: string, examples: [30d]}, dry_run: {type: boolean}}
      responses:
        "200":
          description: The ids of the runs, and the number of snapshots
          content:
            application/json:
              schema: {type: object, additionalProperties: false, required: [runs, snapshots], properties: {runs: *names, snapshots: {type: integer}}}
        default: *failure
  /openapi.json:
    get:
      summary: This description
      responses:
        "200": {description: It, content: {application/json: {schema: {type: object, required: [openapi]}}}}
        default: *failure

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: The file `token` in the state folder}
    sendToken: {type: http, scheme: bearer, description: What `agentd token NAME` prints}
    sendTokenInQuery: {type: apiKey, in: query, name: token}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    since: {name: since, in: query, schema: {type: string, examples: [24h]}, description: Add what was spent in this time}
  requestBodies:
    Which: {content: {application/json: {schema: {type: object, additionalProperties: false, properties: {"n": {type: integer}}}}}}
    Halt: {content: {application/json: {schema: {type: object, properties: {now: {type: boolean, description: Cancel the running turn}}}}}}
    Decision:
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            properties: {call_id: {type: string, description: Only if it is this call}, reason: {type: string}}
  responses:
    Status: {description: How it stands, content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
    Call: {description: The call that was answered, content: {application/json: {schema: {$ref: "#/components/schemas/Call"}}}}
    Queued:
      description: The prompt is safe on disk
      content: {application/json: {schema: {type: object, additionalProperties: false, required: ["n"], properties: {"n": {type: integer}}}}}
    Failure:
      description: 400 for bad input, 401 for a bad token, 404, 409 for a conflict, 413, or 503 if the supervisor has died
      content: {application/json: {schema: {type: object, additionalProperties: false, required: [error], properties: {error: {type: string}}}}}
  schemas:
    Call:
      type: object
      additionalProperties: false
      required: [call_id, tool_name, tool_args]
      properties: {iteration: {type: integer}, call_id: {type: string}, tool_name: {type: string}, tool_args: {}}
    Status:
      type: object
      additionalProperties: false
      required: [name, status, queued, turns, tokens, cost_cents, summary, outdated]
      properties:
        name: {type: string}
        status: {enum: [running, idle, parked, waiting, stopped, failed, completed]}
        runner: {type: string}
        pid: &maybe_integer {type: [integer, "null"]}
        supervisor_pid: *maybe_integer
        prompt: *maybe_integer
        queued: {type: integer}
        parked: {type: [object, "null"], properties: {until: {type: string, format: date-time}, reason: {type: string}}}
        waiting: {oneOf: [{type: "null"}, {$ref: "#/components/schemas/Call"}]}
        question: {type: [string, "null"]}
        turns: {type: integer}
        tokens: {type: integer}
        cost_cents: &cents {type: [number, "null"]}
        unpriced_calls: {type: integer}
        summary: {type: string}
        updated_at: {type: [string, "null"], format: date-time}
        outdated: {type: boolean, description: Its program has been replaced since it started}
        "n": {type: integer, description: The number of the prompt that came with its creation}
        since:
          type: object
          additionalProperties: false
          properties:
            tokens: {type: integer}
            cost_cents: *cents
            unpriced_calls: {type: integer}
            turns:
              type: array
              items:
                type: object
                additionalProperties: false
                properties:
                  turn: *maybe_integer
                  "n": *maybe_integer
                  at: {type: string, format: date-time}
                  tokens: {type: integer}
                  cost_cents: *cents
                  unpriced_calls: {type: integer}
