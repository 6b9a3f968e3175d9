defaults:
  tool: deploy/release

cases:
  - {name: too early, time: "2027-03-01T08:59:59+01:00", expect: deny, rule: office-hours}
  - {name: opening, time: "2027-03-01T09:00:00+01:00", expect: allow}
  - {name: the last second, time: "2027-03-01T16:59:59+01:00", expect: allow}
  - {name: closing, time: "2027-03-01T16:00:00Z", expect: deny}
  - {name: a holiday, time: "2027-01-01T12:00:00+01:00", expect: deny, rule: closed-days}

  - name: the tool stays listed at night
    time: 2027-03-01T03:00:00Z
    expect: deny
    listed: true

  - name: reading is always allowed
    tool: deploy/status
    readOnly: true
    time: 2027-01-01T03:00:00Z
    expect: allow
