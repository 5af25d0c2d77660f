#!/bin/sh
# Starts one party of docker-compose.yml or dask.yml: start.sh NAME [arguments of the example]
set -eu
party=$1
shift

# The key is made here and never leaves. The others see only the certificate.
[ -f "/private/$party.key" ] || spu-kernels keygen "$party" /private
cp "/private/$party.crt" "/certificates/$party/new"
mv "/certificates/$party/new" "/certificates/$party/$party.crt"
data=/data
if [ "$EXAMPLE" = breast_cancer ]; then
    data=/private
    [ -f "$data/$party.csv" ] || python breast_cancer.py --data "$data" --write-sample "$party"
elif [ "$EXAMPLE" = loans ] || [ "$EXAMPLE" = descent ] || [ "$EXAMPLE" = payments ]; then
    python "$EXAMPLE.py" --data "$data" --write-sample "$party" --rows "$ROWS" --files "$FILES"
    [ "$EXAMPLE" = payments ] || set -- --epochs "$EPOCHS" "$@"
fi

for peer in ${PARTIES:-alice bob carol}; do
    waited=0
    until [ -f "/certificates/$peer/$peer.crt" ]; do
        if [ $((waited += 1)) -gt 150 ]; then
            echo "$party: $peer has not started" >&2
            exit 1
        fi
        sleep 1
    done
done

exec spu-kernels run --cluster "${CLUSTER:-cluster.toml}" --party "$party" --listen 0.0.0.0:7000 \
    --timeout "$TIMEOUT" "$EXAMPLE.py" --data "$data" "$@"
