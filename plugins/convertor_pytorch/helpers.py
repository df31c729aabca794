"""The functions and classes that a written module may need. It gets only those that it calls."""

HELPERS = {
    "constants": '''
def constants(*names):
    """The stored tensors that training never changes, so a new model needs them too."""
    with safe_open(WEIGHTS, "pt") as file:
        return {name: file.get_tensor(name) for name in names}
''',
    "BatchNorm": '''
class BatchNorm(nn.BatchNorm2d):
    """CNTK's, for any rank. Its statistics average over `samples`, or all if None."""

    def __init__(self, channels, samples, eps=1e-5, dtype=None):
        super().__init__(channels, eps, dtype=dtype)
        self.samples = samples
        self.register_buffer("running_count", torch.zeros((), dtype=dtype))

    def forward(self, x):
        if self.training:
            seen = self.running_count.item()
            self.running_count += len(x)
            self.momentum = len(x) / (len(x) + seen)
            if seen and self.samples:
                self.momentum = -math.expm1(-len(x) / self.samples)
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        return F.batch_norm(x, *tensors, self.training, self.momentum, self.eps)
''',
    "BlendedBatchNorm": '''
class BlendedBatchNorm(BatchNorm):
    """In training, the stored statistics count as `prior` more samples of the batch."""

    def __init__(self, channels, samples, prior, eps=1e-5, dtype=None):
        super().__init__(channels, samples, eps, dtype)
        self.prior = prior

    def forward(self, x):
        if not self.training or not self.running_count:
            return super().forward(x)
        super().forward(x.detach())  # Updates the stored statistics.
        share, last = len(x) / (len(x) + self.prior), x.movedim(1, -1)
        variance, mean = torch.var_mean(last.flatten(0, -2), 0, correction=0)
        stored = (self.running_var + self.eps).rsqrt()
        scale = self.weight * stored.lerp((variance + self.eps).rsqrt(), share)
        centred = last - self.running_mean.clone().lerp(mean, share)
        return (centred * scale + self.bias).movedim(-1, 1)
''',
    "FrozenBatchNorm": '''
class FrozenBatchNorm(nn.BatchNorm2d):
    """For any rank. It uses its stored statistics in training too, and keeps them."""

    def forward(self, x):
        tensors = self.running_mean, self.running_var, self.weight, self.bias
        return F.batch_norm(x, *tensors, eps=self.eps)
''',
    "run_padded": '''
def run_padded(rnn, x, lengths, state=None):
    """Run a recurrent layer over padded sequences, each up to its own length."""
    first, steps = rnn.batch_first, x.shape[1 if rnn.batch_first else 0]
    counts = lengths.clamp(min=1).cpu()
    packed = nn.utils.rnn.pack_padded_sequence(x, counts, first, enforce_sorted=False)
    packed, state = rnn(packed, state)
    y, _ = nn.utils.rnn.pad_packed_sequence(packed, first, total_length=steps)
    # PyTorch cannot pack an empty sequence, so each ran for a step. Make those zero.
    empty = (lengths == 0).unsqueeze(1)
    y = y.masked_fill(empty.unsqueeze(1) if first else empty, 0)
    if isinstance(state, tuple):
        return y, tuple(each.masked_fill(empty, 0) for each in state)
    return y, state.masked_fill(empty, 0)
''',
    "step_mask": '''
def step_mask(lengths, steps):
    """[batch, steps]: True for a real step, and False for padding."""
    return torch.arange(steps, device=lengths.device) < lengths.unsqueeze(1)
''',
    "take_steps": '''
def take_steps(x, steps):
    """From each sequence of the batch, its own steps."""
    rows = torch.arange(x.shape[0], device=x.device)
    return x[rows.view(-1, *[1] * (steps.dim() - 1)), steps]
''',
    "repeat_steps": '''
def repeat_steps(counts):
    """The index of each step as often as its count says, and the new lengths."""
    # Counts may be fractions. The margin lets three thirds make one step, as in CNTK.
    margin = 1 - torch.finfo(torch.promote_types(counts.dtype, torch.float32)).eps
    totals = (counts.double().cumsum(1) * margin).ceil().long()
    totals = totals.clamp(min=0).cummax(1).values
    lengths = totals[:, -1]
    steps = torch.arange(max(int(lengths.max()), 1), device=counts.device)
    indices = torch.searchsorted(totals, steps.repeat(len(totals), 1), right=True)
    return indices.clamp(max=counts.shape[1] - 1), lengths
''',
    "reverse_steps": '''
def reverse_steps(x, lengths):
    """Reverse each sequence of [batch, time, ...], and leave its padding at the end."""
    steps, ends = torch.arange(x.shape[1], device=x.device), lengths.unsqueeze(1)
    rows = torch.arange(x.shape[0], device=x.device).unsqueeze(1)
    return x[rows, torch.where(steps < ends, ends - 1 - steps, steps)]
''',
    "hardmax": '''
def hardmax(x, dim):
    """1 at the first largest element along dim, and 0 elsewhere."""
    return torch.zeros_like(x).scatter(dim, x.argmax(dim, keepdim=True), 1)
''',
    "pad_along": '''
def pad_along(x, dim, widths, mode):
    """F.pad for any one dimension."""
    x = x.movedim(dim, -1)
    rows = F.pad(x.reshape(-1, x.shape[-1]), widths, mode)
    return rows.reshape(*x.shape[:-1], -1).movedim(-1, dim)
''',
    "resample": '''
def resample(x, dim, positions):
    """The elements at some positions along dim, interpolated if those are floats."""
    positions = positions.clamp(0, x.shape[dim] - 1)
    before = x.index_select(dim, positions.long())
    if not positions.is_floating_point():
        return before
    after = x.index_select(dim, positions.ceil().long())
    share = positions.frac().view(-1, *[1] * (x.dim() - dim - 1))
    return torch.lerp(before, after, share.to(x.dtype))
''',
    "resample_cubic": '''
def resample_cubic(x, dim, positions, a):
    """Cubic interpolation at some positions along dim, with Keys' kernel."""
    cells = positions.floor().unsqueeze(1) + torch.arange(-1, 3, device=x.device)
    d = (cells - positions.unsqueeze(1)).abs().to(x.dtype)
    near, far = ((a + 2) * d - a - 3) * d * d + 1, a * (d - 1) * (d - 2) ** 2
    values = x.movedim(dim, -1)[..., cells.long().clamp(0, x.shape[dim] - 1)]
    return (values * torch.where(d <= 1, near, far)).sum(-1).movedim(-1, dim)
''',
    "flat_indices": '''
def flat_indices(x, indices, pads):
    """Turn max pooling's indices into each padded map into indices into all of x."""
    places = F.pad(torch.arange(x.numel(), device=x.device).view(x.shape), pads)
    return places.flatten(2).gather(2, indices.flatten(2)).view_as(indices)
''',
    "Unpool": '''
class Unpool(torch.autograd.Function):
    """Max unpooling with CNTK's gradient: each value gets the largest in its window."""

    @staticmethod
    def forward(ctx, values, indices, zeros, pads, kernel, stride):
        ctx.window = pads, kernel, stride
        return zeros.put(indices, values)

    @staticmethod
    def backward(ctx, gradient):
        pads, kernel, stride = ctx.window
        pool = (F.max_pool1d, F.max_pool2d, F.max_pool3d)[len(kernel) - 1]
        pooled = pool(F.pad(gradient, pads, value=-torch.inf), kernel, stride)
        return pooled, None, None, None, None, None
''',
    "roi_pool": '''
def roi_pool(images, regions, size, scale):
    """Max pooling of each region (image, left, top, right, bottom) to one size."""

    def bins(first, last, count):
        width = torch.tensor(max(last - first + 1, 1)) / count
        edges = torch.arange(count + 1) * width
        starts, stops = edges[:-1].floor() + first, edges[1:].ceil() + first
        pairs = torch.stack([starts, stops], 1).clamp(min=0).long().tolist()
        return [slice(*pair) for pair in pairs]

    corners = regions[:, 1:] * scale
    corners = (corners + corners.sign() / 2).long().tolist()
    maxima = []
    for index, (left, top, right, bottom) in enumerate(corners):
        image = images[int(regions[index, 0])]
        for rows in bins(top, bottom, size[0]):
            for columns in bins(left, right, size[1]):
                cells = image[:, rows, columns].flatten(1)
                maxima.append(cells.amax(1) if cells.numel() else cells.sum(1))
    return torch.stack(maxima).unflatten(0, (-1, *size)).permute(0, 3, 1, 2)
''',
}
