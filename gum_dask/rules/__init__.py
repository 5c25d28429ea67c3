"""The rules of a plan, matched to the positions of users and items. Both jobs obey these same objects."""
