"""The cases in which Slackwater is known to fall short. A summary counts them, and docs/simulation.md explains them."""

LEFT_UNREAD = "a member that leaves fleet.yaml while it is down counts as dead"
RENAMED_UNREAD = "a singleton that gets a new name while its member is down starts beside the old one"
OLD_COUNTS = "a hand-over of autoscaled replicas goes by the counts that were known when it began"
HOOKS_DOWN = "a hook that one member runs for all is out of step with a member that is down"
MOVED_AND_UPGRADED = "a release with an upgrade hook is refused if it both moves and gets new images"
UNSTORED = "what only a killed run has made is not deleted when it leaves git"
