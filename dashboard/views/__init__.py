"""The pages, and the forms and dialogs that they open."""
