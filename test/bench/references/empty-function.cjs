require('@google-cloud/functions-framework').http('assign-ports', (_request, response) => response.json({}));
