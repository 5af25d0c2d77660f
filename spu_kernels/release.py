"""The release. Parties compare it, since another may compile a program differently."""

RELEASE = "0.3.0"
