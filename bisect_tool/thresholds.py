"""Every number that decides a verdict or a finding, with its reason. An error is a difference over its scale."""

# When two tensors agree
# In fp32, MNN's Winograd noise reaches 4e-4 in a layer. bfloat16 has three bits fewer than float16.
DEFAULT_TOLERANCE = {"fp32": 1e-3, "fp16": 1e-2, "bf16": 8e-2, "int8": 5e-2}
ROUNDING = {"fp32": 1e-5, "fp16": 2e-3, "int8": 2e-2}  # What a long sum can lose to honest rounding, and some more.
LEAST_OUTPUT_SCALE = 1e-3  # So that an output which cancels to nearly zero raises no alarm.
LEAST_COLUMN_SCALE = 1e-3  # Of the tensor's. A score beside boxes in pixels is about this small.
COLUMN_HEADROOM = 30  # A column that is merely on the small side still carries the noise of the large ones.
COLUMN_GAP = 10  # Columns this far below all larger ones are another quantity, as scores are beside boxes.
ENOUGH_VALUES = 3  # Below a gap. Fewer may just happen to lie near zero, so they need
COLUMN_GAP_IN_FEW_VALUES = 30  # a gap this wide,
SHORT_ROW = 32  # in a row no longer than a record of boxes and scores. Among 1,000 logits, one always lies near zero.
ENOUGH_ROWS = 8  # To trust each column's own peak in a longer row.
LEAST_MASK = 1e3  # Masks are -1e4 and beyond. Values this large, and
MASK_GAP = 100  # this far above all others, set no scale but their own.
LEAST_PIXELS = 16  # The far corner of a box lies beyond this, and few other values that are never negative do.
# Of how far winners stand out from their rows. Float16 can overturn less, so that is a tie; bfloat16 gets no more.
CLEAR_LEAD = {"fp16": 1e-2, "bf16": 1e-2, "int8": 5e-2}
MOST_AXES_OF_SCORES = 3  # Batch, position and class. The last of more axes is a picture's width, which has no winner.
MOST_ROW_COMPARISONS = 2**27  # Pairing is quadratic in the rows that moved, and must end within seconds.
SAME_FILE = 10  # A user's file is the stock tool's if it is this many times closer to that than to the exact one.
OTHER_DISTRIBUTION = 3.3  # Two samples of one distribution lie this many standard gaps apart once in 10^9 times.
SAME_MOMENTS = 0.2  # Of the spread. Noise of the right mean and strength does its job, so its shape is only noted.

# When an error is a fault
GROSS_TOLERANCES = 10  # No runtime's rounding gets this far in one node.
MOST_GROSS = 0.5  # Ten tolerances at a wide tolerance would pass even a result of zeros.
KEPT_SHARE_OF_ERROR = 0.1  # A reduced group must show this much of the error, so as not to slip into noise on the way,
UNMISTAKABLE_ERROR = 0.03  # or this error, which no float rounding makes.
KEPT_SHARE_OF_FAINT_ERROR = 0.25  # More, where the error is close to the noise to begin with.
FAINTEST_SITE = 0.01  # Of the worst site's error. One formula errs far less where its inputs are small.
FAINTEST_EDIT = 1e-6  # At a further site of a change in a twin model. Below it, the last bits drown a steady error.
MOST_OF_IT = 0.75  # Of a difference. What explains this much is named, as no other cause can explain as much.
BISECTED_ROUNDINGS = 5  # The finest error that bisection follows: a cut holds the rounding of many nodes.
CLOSER = 0.5  # One reading of a tensor must halve its readers' error to be preferred, which noise does not do.
STANDS_OUT = 10  # Times the median own error. Rounding in a narrower type would raise all nodes' errors alike.
NOISE_CHANGE = 0.5  # Of an error, under a nudge. Fresh rounding noise changes by about 1.4, a wrong formula by about 0.
LAST_BITS = 4e-7  # Three units in float32's last place: as far as honest rounding moves a node's inputs.
AS_FAR = 1 / 3  # Of the target's error. If a nudge moves the reference this much, the node magnifies rounding.
AS_WRONG = 0.25  # Of the baseline's error. Noise never repeats under other fusions, but its size does.
MAGNIFIES = 3  # A node is worth naming if it makes an inherited error this much larger; a sum of two can double it.
ENOUGH_SURVEYED = 0.5  # Of the tensors. With fewer, bisection does better.
MOST_UNREAD_NODES = 12  # A fused LayerNorm has nine. More nodes with no tensor read between them are only suspects.

# Rewrites, and the ranges that prove their preconditions
# Sums, products and quotients of smaller floats are taken not to pass this. It lies below a mask of -1e30, which is
# therefore followed exactly, and adding it to the lowest float32 does not overflow.
ORDINARY_MAGNITUDE = 2.0**96
LONGEST_AXIS = 2**23  # A free dim is taken to be no longer, so that float32 can count along two of them.
RANGE_MARGIN = 1e-4  # Of a bound, for the rounding of a long sum or of a kernel's polynomial.
MOST_CONSTANT_BYTES = 16 * 2**20  # A cure must not outweigh a typical mobile model.
MOST_PRODUCTS = 2**24  # Held at once by a rewrite: 64 MB in float32.
MOST_SAMPLED_ELEMENTS = 2**20  # In a longer row, a float32 coordinate could name the wrong element.
USUAL_CAPACITY = 4096  # Of a free dim, where a table of positions needs one. That table takes 16 kB,
SPARE_CAPACITY = 8  # and holds at least this many times the longest sample.
MOST_CAPACITY = 2**20  # The table for a cache and its new tokens then takes 8 MB.
MOST_ONE_HOT_ROWS = 16  # A table this short is as quick to read by a MatMul, and pnnx traces a lookup with ids of 7.
MOST_LIFTED_NODES = 64  # Written again at a higher rank, for one reader. A mask takes about ten.
MOST_MEASURED_INPUTS = 2048  # Of a linear operator whose matrix is measured, with a run of the reference for each.
MOST_SLICES = 64  # For one Gather. Each is a node, and past this a MatMul is the smaller graph.
MOST_COPIES = 256  # Inputs of one Concat.
MOST_POOL_TAPS = 32  # Each costs a Gather and a Max.
MOST_SCATTER_REPEATS = 16  # Each costs a Gather of the whole tensor.
MOST_DET_ROWS = 5  # The nodes more than double with each row.
MOST_UNROLLED_STEPS = 128  # A step of an LSTM takes about thirty nodes.
WIDENED_NODES = (1, 2, 3, 4, 5, 6, 8)  # The longest spans a normalisation, from its square to its quotient.

# Operators at their edges
LARGEST_EDGE = 1e4  # Far past where Exp overflows, and a mask's size. Beyond it float32 keeps under three decimals.
HUGE_EDGE = 2.0**40  # Its cube, which a Gelu takes, still fits float32.
SMALLEST_EDGE = 1e-3  # Its square is below the epsilon of a normalisation.
EDGE_SCALE = 0.1  # The least scale of an output, as a share of inputs up to 1. Sigmoid(-20) has no digits to keep.
AS_GOOD_AS_INF = 1e36  # Runtimes clamp the input of Exp near 87, which gives 6e37.
MOST_SETTINGS = 10  # A constant up to this long can be axes, steps, pads or an exponent, and is part of a signature.
LARGE_SETTING = 5  # No axis reaches it. From here on a number is a size, and sizes seldom decide what a target has.
MOST_UNCROPPED = 16  # Elements along an axis. Longer ones are cut short,
PACKING = 8  # and keep their remainder by this, since runtimes choose kernels by how channels pack.
MOST_ALONE_WEIGHTS = 2**23  # With more, one node takes about as long to convert as its model.
MOST_TOGETHER = 24  # Signatures in one conversion. With more, one of them usually fails, and all must be halved.
MOST_TOGETHER_ELEMENTS = 2**21  # As many still run about as fast as a converted model loads.
MOST_BRIEF_ELEMENTS = 2**16  # Of inputs. With no more, a node with no body takes milliseconds in the reference.
MOST_SLOW_CONVERSIONS = 4  # For latent faults, on a target where each may take a minute.

# Single experiments of the search
ENOUGH_ELEMENTS = 4  # To name the pattern of an error. Fewer fit some pattern by chance.
MOST_PERMUTED_AXES = 5  # Every order of the axes is tried, which is 120 comparisons.
PATTERN_MISFIT = 0.01  # Of the error. A factor or an offset must explain all the rest.
MOST_HALFWAY = 0.1  # Of the values. More at half a step is a wrong way to round, not a tie.
USUAL_AXES = 4  # Every target takes a batch of images.
MOST_MISTAKES = 3  # Of one application at once. Enough guesses together fit anything.
MOST_RIVALS = 3  # Mistakes that are built on, or named as fitting as well. Each multiplies the runs.
DEFAULT_STEPS = 8  # With --feed and one sample. A state that is mishandled shows by the second.
USUAL_SIDES = (224, 256, 384, 512, 640)  # A constant may hold only the number of patches that such a side gives.
MOST_TRACED_SIZE = 2**16  # A larger number in a constant is no size worth a run.
MOST_TRACED_BATCH = 64  # Nobody exports with more, and trying it would fill the memory.
HURRIED_SECONDS = 5  # The least wait for a probe while hunting a hang, in which every bad one costs it whole,
HURRIED_MARGIN = 10  # and this many times the slowest good one.
MOST_VALUES_MADE_CONSTANT = 10  # An input this short can be axes or pads, which a converter wants constant.
MOST_RANKED = 16  # Nodes whose int8 noise is weighed, each by a run of the reference.
NODES_NAMED = 5  # Of the contributors to drift or int8 noise. More than a handful points at nothing.
MOST_HINTS = 4  # Nodes that a converter's message names, each converted alone before bisection begins.
NODES_AN_OPERATOR = 8  # With fewer, one node of each operator takes nearly as many conversions as bisection.
SMALL_ENOUGH = 4096  # Input values. A reproducer with no more is not worth a conversion to crop,
FEW_WEIGHTS = 2**13  # nor one with no more weights than this, which is 32 kB.
MANY_WEIGHTS = 2**18  # With more, cropping a failing group at once also pays for the experiments that follow.
CROPPED_SIDE = 8  # Wider than the usual kernels, so that a border and an inside remain.
MOST_CROPS = 2  # Of one reproducer's inputs, at a conversion each.
KEPT_REMAINDERS = (2, 16)  # Of a cropped weight's sizes, in turn. A fault may need an odd size, or a kernel's packing.

# Inputs of our own making
MOST_SETTING_SIZE = 4  # A list of up to this many numbers, beside other inputs, is a size, a rate or a scale.
FRESH_NOISE = 0.1  # Of an input's spread, or of its ids: new values that are still like the sample.
DARKER = 0.3  # Of a value's distance from one end of the range. It takes most values across any knee in the middle.
LARGER = 4  # Times the sample. It passes the knees that the sample is near, and overflows nothing in a sound model.
FLOAT16_ROOM = 1.5  # Times the samples' largest value: the least that float16 arithmetic must take.
SPARE_GAINS = (0.25, 1, 4, 16, 64)  # Times the sample's size. A blank picture can be a hundredth of a crowded one.
LARGEST_MADE_UP_ID = 2**16  # Where no table bounds it: a vocabulary's worth, and the product of two passes 2^31.
IMAGE_STRIDE = 32  # Most backbones take only multiples of this.
LANES = (4, 8, 16)  # Runtimes have a kernel for the sizes that each of these divides, and another for the rest.
FILLED_CACHE = 5  # Steps. Unlike the usual numbers of heads and channels, so that axes which are mixed up show.
MANY_DETECTIONS = 8  # Enough that some boxes overlap.
SATURATED = 1e-4  # So close to 0 or 1, a squashed value hides an error of any size in its logit.
CONDITION_NUDGE = 1e-6  # Of each value, which is its last three bits: what one exact float32 layer loses to rounding.
MOST_FREE_DIMS = 6  # Each may cost a few runs of the reference.
MOST_SPARE_INPUTS = 24  # Runs of the reference, in search of a branch or a detection.
MOST_SPARES_FOR_WHERE = 6  # Most sides of a Where that stay untaken are guards, which no ordinary input takes.
MOST_SAMPLES_SURVEYED = 16  # Of the user's, for their range and what they cover.

# Targets. A back end runs where this file is not, so it names its own numbers.
LEAST_TIMEOUT = 60  # Seconds before a conversion or a run is a hang: 15 times onnx2tf's on YOLOv10. A model gets more,
NODES_A_SECOND = 5  # for its nodes,
WEIGHTS_A_SECOND = 5e5  # for its weights,
SAMPLES_A_TIMEOUT = 10  # and for the samples that a quantiser runs it on.
SLOWEST_EMULATION = 300  # Times this machine's own processor. Float16 under qemu takes about 110.
QUICK_TO_EMULATE = 3 * 10**8  # Products in one run, which then takes about a second.
LEAST_MEMORY_CAP = 6 * 10**9  # Four times the most seen on a sound model: LiteRT with all of YOLOv10's tensors.
MEMORY_CAP_PER_BYTE = 40  # Of the model and its inputs. Converters hold several copies, and activations outgrow inputs.
ENOUGH_LAYOUT_VOTES = 15  # Dumps that fit one layout, over those that fit the other. One transposed tensor is one vote.

# The repair loop
OLDER_OPSETS = (23, 22, 21, 20, 19, 17, 13)  # Tried in turn on a converter that says that it does not know a model's.
MOST_KNOWN_OPSET = 21  # Converters since 2024 know it. A newer model is first converted whole, to learn that at once.
MOST_REPAIR_CONVERSIONS = 400  # For the model as it is, and again for each narrower one.
IMPROVED_BELOW = 1 / 2  # Of the error before. Another order of rounding changes it by less.
FAINT_ROUNDINGS = 10  # Times a node's honest rounding. Beyond it a node is suspect, though harmless alone.
MOST_PLAN_DEPTH = 2  # Rewrites of a rewrite's nodes, as in Resize to Gather to MatMul. Each multiplies the probes.
DEARER = 4  # Times the work. Plans that differ by less keep their order, since the count is rough.
MOST_SECOND_STEPS = 80  # Against a fusion. Pairs grow with the square of the rewrites that fit.
MOST_OTHER_PLANS = 3  # For one operator, where the first is right alone and no help in the model.
MOST_WHOLE_TRIES = 10  # Plans for one culprit. Each can cost a diagnosis of the whole model.
LARGE_MODEL = 1000  # Nodes. Searching why it fails at its smallest size takes minutes, so that size is ruled out.
# Past this, a search behind an operator that nothing cures takes minutes. Fixed sizes are tried instead.
MOST_NODES_SEARCHED_WHILE_FREE = 100
MOST_HANGS = 3  # Each costs a whole probe timeout.
UNSEEN_INPUTS = 3  # For run.py. A fault that the cures left by luck seldom spares three.
MOST_SAMPLES_SHIP_CHECKED = 16  # Of the user's, spread evenly. The converted files have run on all of them by then.
LEFT_SECONDS = 300  # For the reproducers of what is left, which come after the result and cannot change it.

# int8
MOST_CALIBRATION_SAMPLES = 100  # Each is a run of the whole model, for every conversion.
LEAST_INT8_SAMPLES = 32  # To ship. Ranges from fewer clip the next input, and under 8 held out check too little.
MOST_INT8_SAMPLES = 400  # Each is run for every setting that is tried.
HELD_OUT_SHARE = 1 / 4
MOST_LABELLED_SAMPLES = 2000  # Of --data. With --max-drop, up to half are tuned on: a point is then ten samples.
LEAST_LEAD_OVER_GUESSING = 0.1  # Of what guessing gets wrong. Labels in another order leave a model with less.
TIMED_RUNS = 15  # The fastest counts: the first few are slow, and so are those that other work disturbs.
TIMED_SECONDS = 0.1  # After which there are no more of those, once one has run on a warm model.
HARDLY_SMALLER = 0.9  # Of the size in float32. Then most weights were not narrowed, or the graph outweighs them.
SAMPLES_SHOWING_USE = 4  # Of an output, such as whether its rows add up to 1.
LEAST_CLASSES = 10  # Unless its name or a Softmax says so. A shorter row of both signs can be a pose or a box.
LEAST_SIDE = 8  # Of an output that is a picture.
# The limits of a shipped int8 model, on the held-out samples.
MOST_CHANGED_WINNERS = 0.05  # Most are near ties, which the float model gets right half of the time.
MOST_NOISE_IN_SCORES = 0.15  # A small MobileNet changed a winner in 18 at 0.21. Unlike winners, few samples show it.
MOST_NOISE_IN_PICTURES = 10 ** (-30 / 20)  # A PSNR of 30 dB.
MOST_COSINE_DISTANCE = 0.02
MOST_VALUE_ERROR = 0.1  # Of a score, a box, or a value whose use is not known.
MOST_STRAY_ERROR = 0.5  # Of any one value, where the measure is an average that could hide it.
TUNED_SHARE_OF_LIMIT = 0.5  # On the samples that it was tuned on, so that unseen ones pass by more than luck.
SPARE_OF_USERS_LIMIT = 0.7  # What the nodes in float are chosen to reach, for the same reason.
INT8_TOLERANCE_ALONE = 0.01  # Two or three steps of 8 bits. A node that is ten times as far off alone is wrong.
LESS_NOISE = 0.9  # Of the error before. A setting that gains less is not kept.
MOST_WEIGHTS_IN_FLOAT = 0.5  # With more, the file is larger than in float16.
MOST_FLOAT_TRIALS = 12  # To drop nodes from those in float. Each quantises the model and runs all samples.
SLOW_TO_QUANTISE = 10**6  # Weights. Then such a try takes 5 to 30 s, so there are fewer, and a gain must be large.
OVERFLOWED_ERROR = 0.1  # Of the largest sums. Rounding moves them by under 0.01, and a 16-bit overflow by about half.
LEVELS = 256
MUCH_CLIPPED = 0.001  # Of a tensor's values. Fewer lie beyond the calibrated range on any unseen sample.
BEYOND_ROUNDING = 4  # Times the error of rounding every tensor and weight to 8 bits, which is a pessimistic model.
NEARLY_AS_GOOD = 1.1  # Fewer nodes in float are preferred while they leave at most this much more error.
MOST_7_BIT_MAGNITUDE = 64  # Two products of a byte and a weight up to this fit in 16 bits.

# Budgets. Each try costs a conversion, or a run of the reference.
NEIGHBOURHOOD = 32  # Nodes around a suspect. The largest fusion seen in a real converter has about a third as many.
WINDOW_CONTEXT = 48  # Nodes that a window of a bisection keeps before its suspects, so that any fusion stays whole.
MOST_GROUP_NODES = 48  # Converted one by one. A larger group that cannot be reduced is rounding that adds up.
MOST_REPEATS = 4  # A result from uninitialised memory can be right twice in a row.
MOST_CHECKS_SEARCHED = 16  # Samples and sizes, after which more of the same noise is unlikely to hide a fault.
MOST_ROUNDS = 6  # Faults cut out to prove the first. With --all there is no limit.
MOST_SUSPECTS = 6  # Of one sort: refuted by a probe, harmless, or ties. Past that, the survey is misleading.
MOST_VARIANTS = 8  # Of one experiment: attributes, sites checked singly, operators weighed, neighbours of a tie.
MOST_SITE_PROBES = 16  # Forms of one failing pattern, nodes of a failing group, or parts of a failing batch of sites.
MOST_TRIALS = 24  # To drop nodes from a set in which each try converts a whole branch or model.
MOST_UNTESTABLE = 12  # Cuts in one stretch, before bisection leaves the whole stretch suspect.
MOST_ITERATIONS = 64  # Of a loop's body.

# A further mistake of an application's, or another order of its output, is believed only if it brings the outputs this
# many times closer. Its own resizing always leaves a little, which some wrong guess would shave by chance.
MISTAKE_GAIN = 1.5

# Operators alone, other releases, exports and detections
RANDOM_NUDGES = 4  # Directions, besides all up and all down, in which a sum's terms may cancel.
MOST_DRAWS = 8  # Of one kind of edge: sets of knees for a small tensor, or remainders of a stride.
STEPS_BACK = 3  # Enough to get past a Reshape and a Transpose, to a layer that shows the layout.
FAINTEST = 1e-5  # Below this, an error is float32 rounding.
CURED_BELOW = 1 / 4  # Of a faint fault's error: a release with other rounding must not pass for a cure.
MOST_TORCH_SAMPLES = 8  # A wrong export shows on the first few.
LEAST_OVERLAP = 0.5  # Of two boxes that are one detection, as in PASCAL VOC.
SUPPRESSED_OVERLAP = 0.45  # The usual default of detectors.
MOST_BOXES = 300  # In a picture, as YOLO keeps.
MOST_CANDIDATES = 3000  # For suppression, which is quadratic.
# A box just under the threshold still matches its twin just over it.
NEAR_THRESHOLD = 0.8
