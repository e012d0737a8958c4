"""The proxy, the moderation endpoint and the playground. All private: the routes are the interface."""
