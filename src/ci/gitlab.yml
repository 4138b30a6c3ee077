# Runs the pipeline on a runner that has boardrig on its PATH and can reach the boards.
# Add the schedule under Build > Pipeline schedules, and secrets such as BOARDRIG_WEBHOOK as masked variables.
nightly:
  tags: [boardrig]
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"
  # One run at a time, so that each adds to the history of the one before.
  resource_group: boardrig-nightly
  timeout: 6h
  cache:
    key: boardrig-history
    paths: [history.json.gz]
    when: always
  script:
    - if [ -f history.json.gz ]; then boardrig results import history.json.gz; fi
    # A failed night belongs in the history too, so its exit code waits until that is exported.
    - status=0
    - boardrig run --locked --wait 1h nightly || status=$?
    - boardrig results export history.json.gz
    - exit "$status"
  artifacts:
    when: always
    paths: [out/reports/, history.json.gz]
    reports:
      junit: out/reports/[0-9]*/*.junit.xml
