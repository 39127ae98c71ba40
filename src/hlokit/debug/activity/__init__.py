"""The sizes of what each layer gives, and how they change."""
