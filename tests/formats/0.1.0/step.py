import torch


def make_step(device, batch_size):
    model = torch.nn.Conv2d(3, 1, 3).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    images = torch.rand(batch_size, 3, 32, 32, device=device)

    def step():
        optimizer.zero_grad()
        loss = model(images).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def make_dataset():
    return torch.utils.data.TensorDataset(torch.zeros(64, 4))
