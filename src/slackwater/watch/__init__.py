"""`slackwater watch`: keeps reconciling, and brings nodes back whatever else is wrong."""
