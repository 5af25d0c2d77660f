"""What a job discloses: finding it, approving it and recording it. See docs/review.md."""
