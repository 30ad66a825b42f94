source: npz
