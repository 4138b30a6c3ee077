# shellcheck shell=sh
# Gives back what the labgrid user in the environment holds, and only that, and then removes the record of it.
# Arguments: labgrid-client, and the record. It starts when a line `PLACE TOKEN` arrives or its input ends, so also when
# boardrig is killed; then it looks up what there is.
client=$1 record=$2
trap '' HUP INT TERM PIPE

if ! read -r places tokens; then
    who=$("$client" who) && reservations=$("$client" reservations) || exit
    places=$(echo "$who" | awk '$1 == ENVIRON["LG_USERNAME"] && $2 == ENVIRON["LG_HOSTNAME"] { print $3 }')
    tokens=$(echo "$reservations" | awk '
        $1 == "owner:" { ours = $2 == ENVIRON["LG_HOSTNAME"] "/" ENVIRON["LG_USERNAME"] }
        $1 == "token:" && ours { print $2 }')
fi

# Runs the client. What is gone already counts as given back.
give() {
    said=$("$client" "$@" 2>&1) || case $said in
    *"is not acquired"* | *"matches nothing"* | *"does not exist"*) ;;
    *) echo "$said" >&2 && exit 1 ;;
    esac
}

for place in $places; do
    give -p "$place" release-from "$LG_HOSTNAME/$LG_USERNAME"
done
# A released place stays out of others' reach for as long as its reservation exists.
for token in $tokens; do
    give cancel-reservation "$token"
done
rm -f "$record"
