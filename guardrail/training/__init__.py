"""The recipe, the trainer and the export. All private: the commands are the interface."""
