"""The policy rules, which judge a plan in the same way wherever it was made."""
