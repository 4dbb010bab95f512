# shellcheck shell=bash disable=SC2154 # the variables are those of tools/report.sh
# The text of the report.

# summary RESULT
summary() {
  local step built
  built=$(backend)
  printf 'Result:   %s\nBack end: %s\nCommand:  %s\n\n' "$1" "${built:-unknown}" "$command_line"
  for step in "${steps[@]}"; do
    printf '%-10s%8s  %s\n' "$step" "${seconds[$step]:+${seconds[$step]} s}" "${verdicts[$step]:-not reached}"
  done
}

# Prints a file, or only the first and last megabyte of a long one.
excerpt() {
  local half=1000000 size
  size=$(wc -c <"$1")
  if ((size <= 2 * half)); then
    cat "$1"
  else
    head -c "$half" "$1"
    printf '\n[%d bytes are left out]\n' $((size - 2 * half))
    tail -c "$half" "$1"
  fi
}

# Masks the values of secret environment variables, which a program may print. Values under 8 characters are kept, since
# they would match ordinary text.
hide_secrets() {
  local LC_ALL=C text name
  text=$(tr -d '\0')
  for name in $(compgen -e); do
    if is_secret "$name" && [[ ${!name} == ????????* ]]; then text=${text//"${!name}"/[hidden]}; fi
  done
  printf '%s\n' "$text"
}

# write_report RESULT
write_report() {
  local step
  {
    printf 'Tutti report, %s\n\n' "$(date --utc '+%F %R UTC')"
    summary "$1"
    for step in "${steps[@]}"; do
      [[ -e $scratch/$step.log ]] || continue
      printf '\n======== %s: %s\n\n' "$step" "${verdicts[$step]}"
      excerpt "$scratch/$step.log"
    done
  } | hide_secrets >"$report" || return
  sync "$report" 2>/dev/null || true
}
