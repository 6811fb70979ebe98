"""Litestar's route decorators, for JSON routes: status 200 on success, and the documented error responses."""

from functools import partial

import litestar

from glasstree.service.web.error_handling import ERROR_RESPONSES

get = partial(litestar.get, responses=ERROR_RESPONSES)
post = partial(litestar.post, responses=ERROR_RESPONSES, status_code=200)
put = partial(litestar.put, responses=ERROR_RESPONSES)
patch = partial(litestar.patch, responses=ERROR_RESPONSES)
delete = partial(litestar.delete, responses=ERROR_RESPONSES, status_code=200)
