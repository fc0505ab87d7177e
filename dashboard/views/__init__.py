"""The pages. They only arrange widgets and components."""
