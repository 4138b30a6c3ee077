# Runs the pipeline every night, on a runner that has boardrig on its PATH and can reach the boards.
name: nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# One run at a time, so that each adds to the history of the one before.
concurrency: boardrig-nightly

jobs:
  measure:
    runs-on: self-hosted
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4
        with:
          # `bisect` finds the baseline's recipes and files in the project's history.
          fetch-depth: 0

      - name: Restore the history
        uses: actions/cache/restore@v4
        with:
          path: history.json.gz
          key: boardrig-history-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: boardrig-history-

      - name: Import the history
        id: import
        run: |
          boardrig --version
          if [ -f history.json.gz ]; then boardrig results import history.json.gz; fi

      - name: Build, measure and judge
        env:
          # For `webhook: {env: BOARDRIG_WEBHOOK}` in the pipeline. Add the boards' secrets here too.
          BOARDRIG_WEBHOOK: ${{ secrets.BOARDRIG_WEBHOOK }}
        run: boardrig run --locked --wait 1h nightly

      # A failed night belongs in the history too; a failed import must not replace it.
      - name: Export the history
        id: export
        if: always() && steps.import.outcome == 'success'
        run: boardrig results export history.json.gz

      - name: Save the history
        if: always() && steps.export.outcome == 'success'
        uses: actions/cache/save@v4
        with:
          path: history.json.gz
          key: boardrig-history-${{ github.run_id }}-${{ github.run_attempt }}

      - name: Write the job summary
        if: always()
        run: |
          for summary in out/reports/latest/*.md; do
            if [ -f "$summary" ]; then cat "$summary" >> "$GITHUB_STEP_SUMMARY"; fi
          done

      - name: Keep the reports
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: reports-${{ github.run_attempt }}
          path: |
            out/reports/latest/
            history.json.gz
