"""Time and memory of every public function and method.

    python sweep.py [--seed SEED] [--cache DIRECTORY] [SECTION ...]

Each call is compared with a peer or a stated baseline. The seed draws the cells of "coding".
"""

from common import main
from sweep_calls import run_functions, run_grid_search, run_growth, run_methods, run_start_up
from sweep_cells import run_coding, run_dense, run_learning
from sweep_entries import run_completer, run_predictions

if __name__ == "__main__":
    main(
        run_coding,
        run_dense,
        run_learning,
        run_methods,
        run_functions,
        run_completer,
        run_predictions,
        run_growth,
        run_grid_search,
        run_start_up,
    )
