"""What each key of a contract means, by the name of its table's type.

An editor shows the whole description, through `monitor schema`. The manual shows its first line,
in this order: after a change here, run `make docs`.
"""

_FIELDS = {
    "user": "The field of the randomised unit, such as a user or a tenant. Of a list, the first"
    " field that is present counts.",
    "arm": "The field that names the arm. A hashed scheme does not need it.",
    "control": "The old version's label.\nIt may be a list, { starts_with = ... },"
    ' { matches = ... }, or "" for an empty value.',
    "canary": "The new version's label.\nIt takes the same forms as `control`.",
    "canaries": "The labels of up to 20 canaries, in place of `canary`.",
    "time": "The field of the time: ISO 8601, an access log's date, or epoch seconds to"
    " nanoseconds. UTC is assumed.\nIf you name a field other than `ts`, an event that lacks it"
    " counts as unreadable.",
    "id": "The field of the event's id, by which duplicates are dropped.",
    "remember_ids": "How many recent ids are remembered, at up to 40 bytes each.",
    "share": "The field of the canary's share when the event was served.",
    "host": "The field of the pod or machine, so that one odd host is not mistaken for the version."
    "\nEach host then warms up by itself, and a canary pod that keeps failing stops the run.",
    "route": "The field of the path or operation. Each of the first 200 routes is compared and"
    " guarded separately.\nIds in a path are folded: /users/123?tab=2 becomes /users/:id.",
    "where": 'Only events that match this filter count.\nExample: { experiment = "checkout" }',
    "exclude": 'Events that match this filter are left out.\nExample: { path = "/healthz" }',
    "format": "A text log's layout: a name such as `combined`, or an nginx `log_format`.",
    "sampling": "A span counts only if a sampler at this rate would keep it.\nA span that was"
    " sampled at a lower rate counts as unreadable.",
    "one_row_per_user": "Each row is a different user, so no id is needed.",
}
_STOP_OR_HOLD = 'With `"hold"`, this health check holds the run and never stops it.'
_NUMBER = "The value is compared with this number."

KEYS = {
    "Contract": {
        "name": "Up to 100 letters, digits, `.`, `_` and `-`.",
        "alpha": "The highest chance of a wrong stop, and of a wrong promotion, in a rollout.",
        "webhook": 'With `"PAYMENTS"`, webhooks go to `MONITOR_WEBHOOK_URL_PAYMENTS`.',
        "about": "Free text for the decision record. It is not hashed.",
        "events": "Where things are in an event, and which events count.",
        "assignment": "How users are assigned to arms.",
        "rollout": "The canary's shares, stage by stage, and the budgets.",
        "health": "How much of a broken split or log is accepted.",
        "slices": "Fields by whose values every metric is also screened.",
        "paired": "How `monitor compare` reads the results of an offline evaluation.",
        "prometheus": "Which series to read, where the requests are counters in Prometheus.",
        "sources": "Outcomes that are logged apart from the exposure, by name.",
        "metrics": "What to measure and what must be proven of it, by name.",
    },
    "Fields": _FIELDS | {"topic": "This contract's Kafka topic, in place of `--topic`."},
    "Source": _FIELDS
    | {
        "topic": "The Kafka topic of these outcomes.",
        "request": "The field that holds the id of the outcome's exposure.",
        "max_silence": "How long the source may log nothing before the run is held.",
    },
    "Prometheus": {
        "select": 'The labels of the service\'s series, such as `{job="shop"}`.\nEach request'
        ' must be counted once, so for Istio add `reporter="destination"`.',
        "requests": "The counter of requests, or a histogram's `_count`.\nIts labels are the"
        " events' fields.",
        "histograms": "Histograms or summaries that metrics may name, without `_bucket`.",
        "failures": "Counters of failed requests that rates may name, if there is no status label.",
        "interval": "The time between scrapes.\nKeep `--stale-after` above twice this.",
        "delay": "How soon a sample can be queried.\nRaise it for remote write.",
    },
    "Assignment": {
        "scheme": "`observed` if something else splits users, `per_request` if it splits requests,"
        " or the hash that assigns users: `sha256` or a flag system's name.\nUnder `observed`, a"
        " user's arm is that of their earliest event in the stage. Under `per_request` the log"
        " needs no user, and `min_users` and `max_users` count requests.",
        "salt": "It is hashed with the user. For `sha256` the default is `NAME`, or `NAME/RUN` in"
        " a started run.",
        "settle": "How long routers may take to learn a new share.\nFor this long after a change,"
        " events that name no share skip the checks of the split.",
        "rule": "The flag's kind: `rollout` or `variants`.\nA rollout is an on/off percentage.",
        "version": "The version of the flag system's hash.",
        "first": "The arm that the flag lists first.",
        "coverage": "The fraction of users in a GrowthBook experiment.",
        "total_weight": "The sum of an Unleash flag's variant weights.",
    },
    "Change": {"at": "When the share changes.", "share": "The canary's fraction of users."},
    "Rollout": {
        "shares": "The stages, as rising fractions; by default, one even split. Only the last"
        " share below 1 can promote.",
        "schedule": "Dated shares, as in `[{ at = 2030-01-31T09:00:00Z, share = 0.05 }]`.",
        "min_users": "The canary users that each stage needs.",
        "min_duration": "The time that each stage needs, if the log has times.",
        "warmup": "For this long, a new host's events cannot promote, and only gross harm stops."
        " The default is 30% of `min_duration`.\nWithout `events.host`, the canary as a whole"
        " warms up once.",
        "max_duration": "A budget of event time.\nA spent budget stops the run, unless the same"
        " look proves all that promotion needs.",
        "max_users": "A budget of users in both arms.\nWhere a `window` decides, it counts closed"
        " windows.",
        "max_cost": "A budget for the canary's total cost.",
        "cost": "The field that `max_cost` sums.",
        "automatic": "The service raises the published share by itself.",
        "shadow": "The service reports verdicts, but nothing acts on them.",
    },
    "Health": {
        "sample_ratio": f"{_STOP_OR_HOLD}\nIt stops when the canary's fraction of users is proven"
        " to miss the share by over a tenth of it. After a promotion it only holds.",
        "crossover": f"{_STOP_OR_HOLD}\nIt stops when too many users are proven to be served the"
        " wrong arm. After a promotion it only holds.",
        "silent_canary": f"{_STOP_OR_HOLD}\nIt stops when many control users have come, and no"
        " canary user, for `silence_tolerance`.",
        "event_volume": f"{_STOP_OR_HOLD}\nIt stops when about half of the canary's events are"
        " lost, overall, lately or in one route, for longer than `silence_tolerance`. It only"
        " holds if `sample_ratio` or `silent_canary` does, or if the share is a guess.",
        "missing_values": f"{_STOP_OR_HOLD}\nIt stops when the canary loses about a fifth of a"
        " metric's values, overall, lately or in one route.",
        "share_tolerance": "How far the split may miss the share, relative to the share.",
        "crossover_tolerance": "The accepted fraction of users served the wrong arm.\nIt is"
        " relative to the smaller arm.",
        "silence_tolerance": "How long an arm's log may lag before the run stops.",
        "unreadable_tolerance": "The accepted fraction of unreadable events or values.",
        "volume_tolerance": "The accepted relative difference in events per user.",
        "arm_optional": "An event that names no arm is not unreadable.\nUse it where only"
        " exposures name the arm.",
    },
    "Slices": {
        "fields": "Every metric is also screened in each value of these fields.",
        "max_values": "Later values of a field share the slice `(other)`.",
        "stop": "A breach in one slice, route or pod stops the run. Turn it off if the new version"
        " moves events between slices.",
    },
    "Margin": {
        "relative": "A fraction of the control's value: 0.25 is 25% worse.",
        "absolute": "An amount in the metric's own unit: on a rate, 0.001 is 0.1 points.",
    },
    "Condition": {
        "one_of": "The value is in this list.",
        "not_one_of": "The value is not in this list.",
        "starts_with": "The value begins with this text.",
        "not_starts_with": "The value begins with nothing in this list.",
        "matches": "The value contains this RE2 regular expression.\nLetter case does not count.",
        "at_least": _NUMBER,
        "at_most": _NUMBER,
        "above": _NUMBER,
        "below": _NUMBER,
        "present": "The field has a value. An absent value meets only `present = false`.",
        "either": "At least one condition in this list holds.",
        "only_where": "The event also matches this filter on other fields.\nUnlike a metric's"
        " `where`, it keeps the other events in the rate's denominator.",
        "any_attempt": "In a retried value such as `502, 200`, every attempt is tested, not only"
        " the last.",
    },
    "Metric": {
        "kind": "`rate` (values from 0 to 1), `mean`, `ratio` or `quantile`.",
        "better": "`lower` or `higher`.",
        "field": "The field to read; by default, the metric's name.",
        "when": "A condition that turns the field into a rate.\nExample: { at_least = 500 }",
        "quantile": "Which quantile, such as 0.95.",
        "denominator": "A ratio's second field.",
        "role": "A `guardrail` stops when breached, and must be proven safe. A `primary` claim must"
        " be proven. `secondary` and `exploratory` metrics only inform.\nThe run stops for"
        " futility once a primary claim cannot be proven. Secondary claims share one `alpha`.",
        "claim": "`superior`, `non_inferior` or `equivalent`.\nA primary metric needs one. A"
        " secondary metric's default is `superior`.",
        "margin": "The tolerable harm: `relative`, `absolute`, or the larger of both. For"
        " `superior`, it is the least gain worth having.",
        "limit": "A bound on the canary's own value per request. A shared outage only holds the"
        " run.\nIt stops only if the control is within the limit or the canary is proven worse.",
        "max_events": "More failing canary events than this stop at once, whatever the control"
        " does.\nIt passes once `min_users` canary users have a value.",
        "require": 'With `"no_breach"`, a guardrail may pass unproven.\nUse it for populations'
        " that are too small to prove a margin.",
        "optional": "The run is not held if the metric never has a value.",
        "per_user": "Each exposed user gives one value: `any` for a rate, or `sum` for a mean."
        "\nA user with no events gives 0.",
        "cap": "The most events that one user counts for in a stage. The default is 1 for a mean,"
        " 10 for a rate, 100 for a quantile and `inf` for a ratio.",
        "max_value": "Larger values of a mean count as this.\nWith `per_user` it caps the user's"
        " total, although slices cap only each event.",
        "covariates": "Up to 8 numeric fields from before the experiment, to adjust for.\nA user's"
        " values are those of their earliest event. Users without a value still count. Quantiles,"
        " the exact method, slices and the test of recent harm are not adjusted.",
        "method": '`"exact"` needs no large sample. It suits a rate, or a mean with a `range`.',
        "range": "A mean's lowest and highest possible values.",
        "where": "Only events that match this filter are measured.",
        "exclude": "Events that match this filter are not measured.",
        "missing": "The value that a missing or unreadable one stands for.",
        "missing_tolerance": "The accepted difference between the arms in missing values.",
        "source": "The `[sources]` table that its events come from.",
        "window": "How long outcomes count after a user's first exposure in a stage.",
        "delay": "How late outcomes may be logged.\nA window closes that much later, and"
        " `max_events` passes only that long after the stage reached `min_users`.",
        "scorer": "The field of a judge's version. Mixed versions hold the run.",
    },
    "Invalid": {
        state: f"What {what} means: `block` gives no verdict, `fail` the worst score, and"
        " `set_apart` one pair fewer."
        for state, what in {
            "timeout": "a time-out",
            "parse_failure": "an output that cannot be parsed",
            "refusal": "a refusal",
            "scorer_error": "a scorer's error",
            "other": "any other status that is not valid",
            "unreadable": "an unreadable score",
            "blank": "a blank score",
            "absent": "a missing row",
            "error": "a row with an error",
        }.items()
    },
    "Paired": {
        "system": "The column that names each row's system.",
        "baseline": "The old system's label or column.",
        "candidate": "The new system's label or column.",
        "item": "The column or columns of the item's id.",
        "repeat": "The column that numbers an item's runs.",
        "repeats": "The runs that every item must have.",
        "combine": "How runs make an item's score: `mean`, `pass@K` or `pass^K`.",
        "cluster": "Columns that group dependent items.",
        "strata": "Columns whose values are also reported separately.\nEach may have 500 values.",
        "weight": "The column of each item's weight.",
        "status": "The column that says `ok`, `timeout` and so on.",
        "error": 'The column of a failed call\'s error.\n"" says that there is none.',
        "scorer": 'The column of the scorer\'s version.\n"" says that there is none.',
        "rater": "The column that names each score's rater.\nThe interval then covers the raters.",
        "label": "The column of people's scores, which correct the judge's.\nThey must be for a"
        " random sample of the items.",
        "show": "Columns to show beside items that regressed.",
        "where": "Only matching rows are read.",
        "exclude": "Matching rows are left out.",
        "valid": "Further statuses, errors or scores that are not failures.",
        "invalid": "What each kind of failed result means: `block`, `fail` or `set_apart`.",
        "attempt": "The column that numbers reruns.",
        "reruns": "When a rerun replaces a result: `never`, `after_invalid` or `always`.",
        "max_events_of": "What `max_events` counts: `regressions` or all `failures`.",
        "method": "The interval that decides.",
        "iterations": "The number of resamples.",
        "seed": "The seed of the resamples.",
        "dataset": "The name under which the ledger counts trials.",
        "confirmation": "The version of a held-out set, which may be used once.",
    },
}
