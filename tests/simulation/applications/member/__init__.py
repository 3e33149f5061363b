"""What a member has beyond the cluster of lending: server-side apply, validation, and more controllers."""
