from .capturing import capture as capture
from .transforming import transform as transform
from .watching import NaNError as NaNError
from .watching import WatchError as WatchError
from .watching import watch as watch
