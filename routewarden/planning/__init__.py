"""From a request and a dataset's state to a plan.

`read_state` gives what the dataset holds, `make_draft` adds what the request asks for, `checks` leaves out or refuses
what cannot be driven, and `make_plan` gives the new plan. Each returns a new value. Only `store` changes a file.
"""
