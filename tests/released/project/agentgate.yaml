# Uses every kind of check and contract assertion, with options that are not the defaults.
version: 1
agent: {type: python, function: "agent:answer", timeout: 50, env: {SHOP_NAME: Corner Shop}}
concurrency: 4
judge: {model: "openai:judge", votes: 1, sampling: {temperature: 0, max_tokens: 300}, timeout: 50}
embeddings: openai:embedder
prices:
  openai:judge: {input: 1, output: 2, cached_input: 0.5}
  openai:desk: {input: 1, output: 2}
secrets: [SHOP_CODE]
gate: {false_block_rate: 0.02, max_cost_rise: 0.5, max_score_drop: 0.1, self_approval: true}
suites:
  - name: text
    threshold: 0.6
    limits: {p95_latency_ms: 60000, cost_per_call_usd: 1}
    checks:
      - {not_contains: as an ai, ignore_case: true, trim: true, message: It must not sound like a robot.}
    cases:
      - id: greeting
        input: greet
        tags: [smoke]
        checks:
          - {equals: "hello  there", ignore_case: true, ignore_whitespace: true, trim: true}
          - {one_of: [hi, hello there], ignore_case: true, description: Either greeting will do.}
          - {contains: HELLO, ignore_case: true}
          - {regex: "^hello", ignore_case: true}
          - {not_regex: goodbye, ignore_case: true}
          - {fuzzy: there hello, threshold: 0.9, method: words, ignore_case: true}
          - {golden: golden/greeting.txt, threshold: 0.9, trim: true}
      - {input: greet, expected: Hello there}
      - id: limits
        input: greet
        timeout: 40
        checks: [{max_latency_ms: 60000}, {max_tokens: 500}, {max_cost_usd: 0.5}]
      - id: own-checkers
        input: greet
        expected: Hello there
        context: {max_words: 5}
        checks:
          - {python: "checkers.py:is_short", args: {words: 5}, threshold: 0.5, timeout: 50, pass_env: [SHOP_CODE]}
          - {process: [sh, always_passes.sh], args: [1, two], threshold: 0.9, timeout: 50}
      - {id: known-gap, input: greet, known_failure: It cannot say goodbye yet., checks: [{contains: Goodbye}]}
  - name: refunds
    cases: refunds.yaml
  - name: graded
    score: mean
    threshold: 0.5
    cases:
      - id: judged
        input: greet
        context: The shop is open.
        checks:
          - {judge: It is polite., model: ["openai:judge", "anthropic:judge"], votes: 2, threshold: 0.6}
          - {similar: hello there friend, model: "openai:other-embedder", threshold: 0.5}
      - id: rubric
        input: greet
        history: [{role: system, content: The customer is signed in.}]
        checks:
          - rubric:
              - {id: warm, description: It is warm., weight: 3}
              - {id: no-card, critical: true, auto_check: {not_regex: '\d{16}'}}
            instructions: Be strict.
            threshold: 0.6
  - name: command
    agent: {type: command, command: cat, timeout: 40}
    columns: {input: question, expected: answer}
    cases: echo.csv
  - name: prompt
    agent: {type: prompt, model: "openai:desk", prompt: prompt.md, sampling: {temperature: 0.2, seed: 7}}
    cases:
      - {id: routed, input: My invoice is wrong., expected: billing}
contracts:
  - name: payments
    description: Rules for every refund.
    message: A payment rule was broken.
    applies_to: [refunds]
    assertions:
      - {type: allowed_values, field: output.action, values: [refund, ask]}
      - {type: forbidden_tools, tools: [delete_account]}
      - tools: {every: {name: issue_refund, args: {amount: {$max: 100}}}}
  - name: shape
    applies_to: [refunds]
    failure_mode: retry
    assertions:
      - {type: required_fields, fields: [output.action, output.confidence]}
  - name: confidence
    applies_to: [refunds]
    failure_mode: escalation_required
    assertions:
      - {type: min_confidence, field: output.confidence, threshold: 0.75}
      - type: conversation_confidence
        threshold: 0.5
        pass_score: 0.9
        low_score_threshold: 0.6
        hard_fail_multiplier: 0.4
        soft_fail_multiplier: 0.8
        low_score_multiplier: 0.95
  - name: privacy
    failure_mode: soft_fail
    assertions:
      - {not_regex: '\b\d{16}\b', message: Never show a card number.}
