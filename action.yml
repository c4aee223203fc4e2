name: dbt-dex
description: Review a pull request to a dbt project in a throwaway schema, and comment with what it changes.
branding:
  icon: git-pull-request
  color: orange

inputs:
  base:
    description: The branch or commit to compare with. By default, the one that the pull request will be merged into.
    default: ${{ github.base_ref || github.event.merge_group.base_sha || github.event.repository.default_branch }}
  project-dir:
    description: The folder that holds dbt_project.yml.
    default: .
  profiles-dir:
    description: The folder that holds profiles.yml.
  target:
    description: The dbt target to connect with. It must not be production.
  vars:
    description: dbt vars, as YAML.
  state:
    description: The folder that holds production's manifest.json.
  fail-on:
    description: One of never, error, breaking, exposure, unknown, data and warning.
    default: error
  confirm:
    description: Whether a person has agreed that the branch loosens a guard, and to its deploy steps.
    default: "false"
  budget:
    description: What the review may spend on a metered warehouse, such as 10min or 50GB. By default, the base's ceiling.
  report-dir:
    description: Where the reports are written. By default, a temporary folder.
  install:
    description: Whether to install this version of dbt-dex into the job's Python, beside its dbt.
    default: "true"
  comment:
    description: Whether to keep one comment on the pull request up to date.
    default: "true"
  github-token:
    description: The token to comment with.
    default: ${{ github.token }}

outputs:
  report-dir:
    description: The folder that holds report.html, report.md, report.json and junit.xml.
    value: ${{ steps.review.outputs.report-dir }}

# Inputs reach the scripts only as environment variables, so a branch's name is never run as code.
# Python's -P keeps the checkout's files from standing in for installed modules.
runs:
  using: composite
  steps:
    - name: Refuse pull_request_target
      shell: bash
      run: |
        if [ "${GITHUB_EVENT_NAME:-}" = pull_request_target ]; then
          echo "::error::dbt-dex does not run on pull_request_target. That event checks out the base, so any branch" \
            "would pass; and with the branch checked out, its code would get your secrets. Use pull_request."
          exit 2
        fi

    - name: Install dbt-dex
      if: inputs.install == 'true'
      shell: bash
      run: python -P -m pip install --quiet "$GITHUB_ACTION_PATH"

    - name: Fetch the base
      shell: bash
      working-directory: ${{ inputs.project-dir }} # The checkout may be in a folder of the workspace.
      env:
        BASE: ${{ inputs.base }}
      run: |
        name="${BASE#origin/}"
        for known in "$BASE" "origin/$name"; do
          if git merge-base --end-of-options "$known" HEAD >/dev/null 2>&1; then exit 0; fi
        done
        wanted="+$name:refs/remotes/origin/$name"
        if [[ "$name" =~ ^[0-9a-f]{40,}$ ]]; then wanted="$name"; fi
        options=(--quiet --no-tags)
        if [ "$(git rev-parse --is-shallow-repository)" = true ]; then options+=(--unshallow); fi
        git fetch "${options[@]}" origin "$wanted" "$(git rev-parse HEAD)"

    - name: Review
      id: review
      shell: bash
      env:
        BASE: ${{ inputs.base }}
        PROJECT_DIR: ${{ inputs.project-dir }}
        PROFILES_DIR: ${{ inputs.profiles-dir }}
        TARGET: ${{ inputs.target }}
        VARS: ${{ inputs.vars }}
        STATE: ${{ inputs.state }}
        FAIL_ON: ${{ inputs.fail-on }}
        CONFIRM: ${{ inputs.confirm }}
        BUDGET: ${{ inputs.budget }}
        REPORT_DIR: ${{ inputs.report-dir }}
      run: |
        reports="${REPORT_DIR:-$(mktemp -d "$RUNNER_TEMP/dbt-dex.XXXXXX")}"
        echo "report-dir=$reports" >>"$GITHUB_OUTPUT"
        flags=("--base=$BASE" "--project-dir=$PROJECT_DIR" "--fail-on=$FAIL_ON" "--report-dir=$reports")
        if [ -n "$PROFILES_DIR" ]; then flags+=("--profiles-dir=$PROFILES_DIR"); fi
        if [ -n "$TARGET" ]; then flags+=("--target=$TARGET"); fi
        if [ -n "$VARS" ]; then flags+=("--vars=$VARS"); fi
        if [ -n "$STATE" ]; then flags+=("--state=$STATE"); fi
        if [ -n "$BUDGET" ]; then flags+=("--budget=$BUDGET"); fi
        if [ "$CONFIRM" = true ]; then flags+=(--confirm); fi
        # With exec, a canceled job signals dbt-dex itself, which then drops its schemas.
        exec dbt-dex ci "${flags[@]}"

    - name: Comment
      if: ${{ !cancelled() && inputs.comment == 'true' && github.event.pull_request.number && steps.review.outputs.report-dir }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.github-token }}
        PULL_REQUEST: ${{ github.event.pull_request.number }}
        REPORT_DIR: ${{ steps.review.outputs.report-dir }}
      run: python -P -m dbt_dex.ci.comment "$REPORT_DIR/report.md" "$PULL_REQUEST"
