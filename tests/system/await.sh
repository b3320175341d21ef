# await CONDITION: waits until the shell command succeeds, and ends the script if it never does.
await() {
    local end=$((SECONDS + 120))
    until eval "$1"; do
        [ $SECONDS -lt $end ] || { echo "never: $1"; exit 1; }
        sleep 0.2
    done
} 2>/dev/null
