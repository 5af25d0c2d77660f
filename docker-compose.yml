# `docker compose up` trains a model between three parties. The profiles two-party and four-party do so between
# two and four: name their services, as in `docker compose up pair-alice pair-bob`. See docs/deployment.md.

x-party: &party
  build:
    context: .
    dockerfile: deploy/Dockerfile
    args:
      BASE_IMAGE: ${BASE_IMAGE:-python:3.12-slim}
      PIP_NO_INDEX: ${PIP_NO_INDEX:-0}
  environment: &settings
    EXAMPLE: ${EXAMPLE:-breast_cancer}
    TIMEOUT: ${TIMEOUT:-30}
  networks: [parties]
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-pair: &pair
  <<: *party
  profiles: [two-party]
  environment:
    <<: *settings
    CLUSTER: two-party.toml
    PARTIES: alice bob
  networks: [pair]

x-four: &four
  <<: *party
  profiles: [four-party]
  environment:
    <<: *settings
    CLUSTER: four-party.toml
    PARTIES: alice bob carol dave
  networks: [four]

services:
  alice:
    <<: *party
    command: sh start.sh alice --epochs ${EPOCHS:-20}
    volumes:
      - alice-private:/private
      - ./examples/data/customers.csv:/data/customers.csv:ro
      - alice-certificate:/certificates/alice
      - bob-certificate:/certificates/bob:ro
      - carol-certificate:/certificates/carol:ro
  bob:
    <<: *party
    command: sh start.sh bob --epochs ${EPOCHS:-20}
    volumes:
      - bob-private:/private
      - ./examples/data/claims.csv:/data/claims.csv:ro
      - alice-certificate:/certificates/alice:ro
      - bob-certificate:/certificates/bob
      - carol-certificate:/certificates/carol:ro
  carol:
    <<: *party
    command: sh start.sh carol --epochs ${EPOCHS:-20}
    volumes:
      - carol-private:/private
      - alice-certificate:/certificates/alice:ro
      - bob-certificate:/certificates/bob:ro
      - carol-certificate:/certificates/carol
  pair-alice:
    <<: *pair
    command: sh start.sh alice --epochs ${EPOCHS:-20}
    volumes:
      - pair-alice-private:/private
      - ./examples/data/customers.csv:/data/customers.csv:ro
      - pair-alice-certificate:/certificates/alice
      - pair-bob-certificate:/certificates/bob:ro
  pair-bob:
    <<: *pair
    command: sh start.sh bob --epochs ${EPOCHS:-20}
    volumes:
      - pair-bob-private:/private
      - ./examples/data/claims.csv:/data/claims.csv:ro
      - pair-alice-certificate:/certificates/alice:ro
      - pair-bob-certificate:/certificates/bob
  four-alice:
    <<: *four
    command: sh start.sh alice --epochs ${EPOCHS:-20}
    volumes:
      - four-alice-private:/private
      - ./examples/data/customers.csv:/data/customers.csv:ro
      - four-alice-certificate:/certificates/alice
      - four-bob-certificate:/certificates/bob:ro
      - four-carol-certificate:/certificates/carol:ro
      - four-dave-certificate:/certificates/dave:ro
  four-bob:
    <<: *four
    command: sh start.sh bob --epochs ${EPOCHS:-20}
    volumes:
      - four-bob-private:/private
      - ./examples/data/claims.csv:/data/claims.csv:ro
      - four-alice-certificate:/certificates/alice:ro
      - four-bob-certificate:/certificates/bob
      - four-carol-certificate:/certificates/carol:ro
      - four-dave-certificate:/certificates/dave:ro
  four-carol:
    <<: *four
    command: sh start.sh carol --epochs ${EPOCHS:-20}
    volumes:
      - four-carol-private:/private
      - four-alice-certificate:/certificates/alice:ro
      - four-bob-certificate:/certificates/bob:ro
      - four-carol-certificate:/certificates/carol
      - four-dave-certificate:/certificates/dave:ro
  four-dave:
    <<: *four
    command: sh start.sh dave --epochs ${EPOCHS:-20}
    volumes:
      - four-dave-private:/private
      - four-alice-certificate:/certificates/alice:ro
      - four-bob-certificate:/certificates/bob:ro
      - four-carol-certificate:/certificates/carol:ro
      - four-dave-certificate:/certificates/dave

networks:
  parties:
    internal: true
  pair:
    internal: true
  four:
    internal: true

volumes:
  alice-private:
  bob-private:
  carol-private:
  alice-certificate:
  bob-certificate:
  carol-certificate:
  pair-alice-private:
  pair-bob-private:
  pair-alice-certificate:
  pair-bob-certificate:
  four-alice-private:
  four-bob-private:
  four-carol-private:
  four-dave-private:
  four-alice-certificate:
  four-bob-certificate:
  four-carol-certificate:
  four-dave-certificate:
