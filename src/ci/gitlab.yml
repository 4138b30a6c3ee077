# Runs the pipeline on a runner that has boardrig on its PATH and can reach the boards.
# Add the schedule under Build > Pipeline schedules, and secrets such as BOARDRIG_WEBHOOK as masked variables.
nightly:
  tags: [boardrig]
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule" || $CI_PIPELINE_SOURCE == "web"
  # One run at a time, so that each adds to the history of the one before.
  resource_group: boardrig-nightly
  timeout: 6h
  variables:
    # `bisect` finds the baseline's recipes and files in the project's history.
    GIT_DEPTH: "0"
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

# Measures a merge request in turns with the commit that it started from. The test report shows each cell's verdict.
merge-request:
  tags: [boardrig]
  rules:
    # A fork's code would run on your runner and your boards.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_PROJECT_ID
  interruptible: true
  timeout: 3h
  variables:
    GIT_DEPTH: "0"
  script:
    # In a merged results pipeline, the checkout also has what the target has gained since.
    - boardrig run --locked --wait 1h nightly --against "${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}"
  artifacts:
    when: always
    paths: [out/reports/]
    reports:
      junit: out/reports/[0-9]*/*.junit.xml
