data: {dataset: relations}
