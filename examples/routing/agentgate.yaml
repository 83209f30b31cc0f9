version: 1
agent:
  type: python
  function: agent:answer
reuse:
  hosts: [127.0.0.1]    # A hosted provider needs no entry here.
suites:
  - name: routing
    cases:
      - {id: charged-twice, input: I was charged twice., expected: billing}
      - {id: late-parcel, input: My parcel is late., expected: shipping}
      - {id: lost-password, input: I have lost my password., expected: account}
