# Measures a pull request in turns with the branch that it targets, and posts the verdict as a comment.
name: pull-request

on: pull_request

permissions:
  contents: read
  pull-requests: write

# A new push makes the run of the one before worthless.
concurrency:
  group: boardrig-${{ github.ref }}
  cancel-in-progress: true

jobs:
  compare:
    # A fork's code would run on your runner and your boards.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: self-hosted
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
          persist-credentials: false

      # The checkout is the pull request merged into its target, so the first parent is the target alone.
      # Add the boards' secrets under `env`.
      - name: Build both sides, and judge them in pairs
        run: boardrig run --locked --wait 1h nightly --against HEAD^1

      - name: Post the verdict
        if: ${{ !cancelled() }}
        uses: actions/github-script@v7
        with:
          script: |
            const fs = require("fs");
            const folder = "out/reports/latest";
            const name = fs.existsSync(folder) && fs.readdirSync(folder).find((file) => file.endsWith(".md"));
            const marker = "<!-- boardrig -->";
            const report = name ? fs.readFileSync(`${folder}/${name}`, "utf8") : "boardrig wrote no report: see the job's log.";
            const body = `${marker}\n${report}`;
            await core.summary.addRaw(report).write();
            const issue = { ...context.repo, issue_number: context.issue.number };
            const comments = await github.paginate(github.rest.issues.listComments, issue);
            const earlier = comments.find((comment) => comment.user.type === "Bot" && comment.body.startsWith(marker));
            if (earlier) {
              await github.rest.issues.updateComment({ ...context.repo, comment_id: earlier.id, body });
            } else {
              await github.rest.issues.createComment({ ...issue, body });
            }

      - name: Keep the reports
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: reports-${{ github.run_attempt }}
          path: out/reports/latest/
